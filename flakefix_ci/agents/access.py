"""How the model is reached, and which variables the agent's process gets for that."""

import importlib.util
import os
import re
from collections.abc import Mapping

from flakefix_ci.config import Agents

HOW_TO_GET_ACCESS = (
    "Set ANTHROPIC_API_KEY, or the variables for Bedrock, Vertex or a gateway; "
    "or set `login = true` under [agents] to use your Claude login."
)

_PROVIDERS = {
    "CLAUDE_CODE_USE_BEDROCK": "Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "Vertex",
    "ANTHROPIC_AUTH_TOKEN": "gateway",
    "ANTHROPIC_API_KEY": "API key",
    "CLAUDE_CODE_OAUTH_TOKEN": "subscription token",
}
_NEEDED = r"""PATH | HOME | USER | LOGNAME | LANG | LC_\w+ | TZ | TMPDIR | LD_LIBRARY_PATH
    | (?i:(HTTPS?|NO|ALL)_PROXY) | SSL_CERT_(FILE|DIR) | NODE_EXTRA_CA_CERTS | CLAUDE_CODE_CLIENT_(CERT|KEY\w*)
    | ANTHROPIC_\w+ | CLAUDE_CODE_OAUTH_TOKEN | DISABLE_PROMPT_CACHING"""
_NEEDED_BY = {
    "Bedrock": r"| AWS_\w+ | CLAUDE_CODE_(USE_BEDROCK|SKIP_BEDROCK_AUTH)",
    "Vertex": r"| (GOOGLE|GCLOUD|CLOUDSDK|VERTEX)_\w+ | CLOUD_ML_REGION | CLAUDE_CODE_(USE_VERTEX|SKIP_VERTEX_AUTH)",
    "login": r"| CLAUDE_CONFIG_DIR",
}


def provider(settings: Agents, environ: Mapping[str, str] = os.environ) -> str | None:
    """The kind of credentials at hand, or None. Whether they work is not checked."""
    for variable, name in _PROVIDERS.items():
        if environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off"):
            return name
    return "login" if settings.login else None


def obstacle(settings: Agents, environ: Mapping[str, str] = os.environ) -> str:
    """Why no agent can run here, if so."""
    if not provider(settings, environ):
        return f"There are no credentials for Claude. {HOW_TO_GET_ACCESS}"
    if not importlib.util.find_spec("claude_agent_sdk"):
        return (
            "There are credentials for Claude, but the Agent SDK is not installed. In a clone of flakefix-ci, run "
            "`pipx install --force '.[agents]'`. It needs glibc, which Alpine lacks."
        )
    return ""


def environment(settings: Agents, config_dir: str, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The SDK lays these over our own environment, so each variable that the agent does not need is made empty."""
    kind = provider(settings, environ)
    needed = re.compile(_NEEDED + _NEEDED_BY.get(kind or "", ""), re.VERBOSE)
    stall = str(round(settings.stall * 1000))
    return {
        # A key that was pasted with its line end would make an invalid header.
        **{name: value.strip() if needed.fullmatch(name) else "" for name, value in environ.items()},
        **({} if kind == "login" else {"CLAUDE_CONFIG_DIR": config_dir}),
        "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        "FORCE_PROMPT_CACHING_5M": "1",  # the API takes no longer-lived cache mark after ours
        "ENABLE_TOOL_SEARCH": "false",
        "CLAUDE_CODE_MAX_RETRIES": str(settings.retries),
        "API_TIMEOUT_MS": stall,
        "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS": stall,
    }
