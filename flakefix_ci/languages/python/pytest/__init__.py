"""The pytest adapter, and the probe that it puts into the project's interpreter."""
