"""Settings."""

from flakefix_ci.config.loading import FILE, MAX_FILE_BYTES, VERSION, load_settings
from flakefix_ci.config.tables import READING, Agents, Qa, Role, Settings, Suite

__all__ = ["FILE", "MAX_FILE_BYTES", "READING", "VERSION", "Agents", "Qa", "Role", "Settings", "Suite", "load_settings"]
