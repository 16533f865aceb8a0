"""Claude agents, each confined to one task. Importing this package does not import the SDK; running an agent does."""

from flakefix_ci.agents.access import HOW_TO_GET_ACCESS, obstacle, provider
from flakefix_ci.agents.pool import AgentPool
from flakefix_ci.agents.prompts import quoted
from flakefix_ci.agents.task import Answer, Image, Task, Tool, ToolError

__all__ = [
    "HOW_TO_GET_ACCESS",
    "AgentPool",
    "Answer",
    "Image",
    "Task",
    "Tool",
    "ToolError",
    "obstacle",
    "provider",
    "quoted",
]
