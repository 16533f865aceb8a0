"""The user's repository, and the scratch copies in which trials run."""

from flakefix_ci.workspace.plumbing import COMMITTER_EMAIL
from flakefix_ci.workspace.remote import Remote
from flakefix_ci.workspace.repository import AGENT_TRAILER, BRANCH_PREFIX, SPARE_PREFIX, TRAILER, Repository
from flakefix_ci.workspace.sandbox import Sandbox

__all__ = [
    "AGENT_TRAILER",
    "BRANCH_PREFIX",
    "COMMITTER_EMAIL",
    "SPARE_PREFIX",
    "TRAILER",
    "Remote",
    "Repository",
    "Sandbox",
]
