"""The guards' rules for Python."""
