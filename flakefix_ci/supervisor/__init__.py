"""The small process that stands between flakefix and each command, so that nothing outlives or escapes a trial.

It starts for every command, with the standard library alone. So what confines a command is imported only on demand.
"""
