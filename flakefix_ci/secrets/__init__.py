"""What is secret, who may see it, and how it is removed from whatever flakefix says or stores.

A secret is known by its value (from the environment, the settings or an .env file), by its shape, or by the name
of its field. A value that is also an ordinary word, such as `postgres` or a name in the project's code, is hidden
only where it stands as a password: hiding it elsewhere would spoil test ids and paths, and give it away besides.
"""

from flakefix_ci.secrets.environment import untrusted_environment, withheld
from flakefix_ci.secrets.fields import Screen, redact_fields
from flakefix_ci.secrets.finding import REDACTED, keep_exact
from flakefix_ci.secrets.known import add_public, learn, learn_env_file
from flakefix_ci.secrets.names import is_secret_field
from flakefix_ci.secrets.removal import adds_secret, redact, redact_data, redact_diff, redact_file, shell_line

__all__ = [
    "REDACTED",
    "Screen",
    "add_public",
    "adds_secret",
    "is_secret_field",
    "keep_exact",
    "learn",
    "learn_env_file",
    "redact",
    "redact_data",
    "redact_diff",
    "redact_fields",
    "redact_file",
    "shell_line",
    "untrusted_environment",
    "withheld",
]
