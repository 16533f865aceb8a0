"""The part of flakefix that runs inside the project's interpreter, where it is copied as `flakefix_probe`.

It may use only the standard library, back to Python 3.8; and in `plugin.py` and `bytecode.py`, pytest 6 or later.
"""
