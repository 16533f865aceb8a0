"""GitLab as a host: its API, the evidence in its pipelines, and merge requests as proposals."""

from flakefix_ci.hosts.gitlab.client import Client
from flakefix_ci.hosts.gitlab.context import Clock, Context
from flakefix_ci.hosts.gitlab.transport import ApiError, Rule, or_none

__all__ = ["ApiError", "Client", "Clock", "Context", "Rule", "or_none"]
