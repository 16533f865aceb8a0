"""The part of flakefix that runs inside the project's interpreter, where it is copied as `flakefix_probe`.

It may use only pytest and the standard library, back to Python 3.8 and pytest 6.
"""
