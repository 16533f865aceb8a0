"""The small process that stands between flakefix and each command, so that nothing outlives or escapes a trial.

It has the standard library alone.
"""
