"""Timing flakes of published packages: `flakefix reproduce` beside plain reruns under CPU load."""
