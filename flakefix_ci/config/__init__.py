"""Settings."""

from flakefix_ci.config.loading import FILE, MAX_FILE_BYTES, VERSION, load_settings
from flakefix_ci.config.tables import (
    EDITING,
    READING,
    Agents,
    BrainSync,
    DocsSync,
    GitLab,
    Login,
    Nightly,
    Qa,
    Review,
    Role,
    Settings,
    Suite,
    Upkeep,
)
from flakefix_ci.config.values import Seconds

__all__ = [
    "EDITING",
    "FILE",
    "MAX_FILE_BYTES",
    "READING",
    "VERSION",
    "Agents",
    "BrainSync",
    "DocsSync",
    "GitLab",
    "Login",
    "Nightly",
    "Qa",
    "Review",
    "Role",
    "Seconds",
    "Settings",
    "Suite",
    "Upkeep",
    "load_settings",
]
