"""One conversation through claude-agent-sdk, with its unsafe defaults turned off."""

import asyncio
import base64
import contextlib
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

from flakefix_ci.agents import gate
from flakefix_ci.agents.access import HOW_TO_GET_ACCESS, environment, provider
from flakefix_ci.agents.task import Answer, Image, Status, Task, Tool, ToolError
from flakefix_ci.config import Agents
from flakefix_ci.domain.text import one_line
from flakefix_ci.secrets import redact

_REFUSED = (401, 403)
_GRACE = 10.0
"""Seconds for an interrupted agent to report its cost, before it is killed."""
_POLL = 0.05
_MAX_MESSAGE_BYTES = 64 << 20
_RECORDED_RESULT = 20_000


class Session:
    def __init__(
        self, task: Task, settings: Agents, note: Callable[..., None], errand: Callable[..., Future[Any]]
    ) -> None:
        self._task, self._settings, self._note, self._errand = task, settings, note, errand
        self._client: sdk.ClaudeSDKClient | None = None
        self._result: sdk.ResultMessage | None = None
        self._stopped: Status | None = None
        self._offered: dict[str, Any] | None = None
        self._stderr: deque[str] = deque(maxlen=5)

    async def run(
        self, system: str, schema: dict[str, Any], dollars: float, deadline: float, stop: threading.Event
    ) -> Answer:
        with tempfile.TemporaryDirectory(prefix="flakefix-agent-", ignore_cleanup_errors=True) as folder:
            talk = asyncio.create_task(self._talk(self._options(Path(folder), system, schema, dollars)))
            while not (talk.done() or self._result or self._stopped):
                await asyncio.wait([talk], timeout=_POLL)
                if not self._result and (stop.is_set() or time.monotonic() > deadline):
                    self._stopped = "cancelled" if stop.is_set() else "timeout"
            with contextlib.suppress(Exception):
                # Only an interrupt stops the CLI at once and still gives the cost.
                if self._client and not (talk.done() or self._result):
                    await asyncio.wait_for(self._client.interrupt(), _GRACE)
            try:
                await asyncio.wait_for(talk, _GRACE if self._client else 0)
            except Exception as error:  # the SDK raises plain Exception too
                self._stderr.append(str(error))
        return self._answer()

    def _options(self, folder: Path, system: str, schema: dict[str, Any], dollars: float) -> sdk.ClaudeAgentOptions:
        task = self._task
        for name in ("config", "empty"):
            (folder / name).mkdir()
        self._root = (task.cwd or folder / "empty").resolve()
        # In a file, since the command line takes only so much, and other users can read it.
        (folder / "system.md").write_text(system, encoding="utf-8")
        servers: dict[str, Any] = {}
        if task.tools:
            servers[gate.SERVER] = sdk.create_sdk_mcp_server(gate.SERVER, tools=list(map(self._served, task.tools)))
        return sdk.ClaudeAgentOptions(
            model=task.settings.model,
            system_prompt={"type": "file", "path": str(folder / "system.md")},
            cwd=self._root,
            tools=[name for name in task.settings.tools if task.writable or name not in gate.WRITERS],
            # Listing a built-in tool here would let it reach outside the folder.
            allowed_tools=[gate.full_name(each.name) for each in task.tools],
            # These rules also keep such files out of what Grep and Glob find.
            disallowed_tools=[f"Read(./**/{each}{below})" for each in gate.HIDDEN for below in ("", "/**")],
            permission_mode="dontAsk",
            hooks={"PreToolUse": [sdk.HookMatcher(hooks=[self._before_tool])]},
            mcp_servers=servers,
            setting_sources=[],
            strict_mcp_config=True,
            verbatim_prompts=True,
            max_buffer_size=_MAX_MESSAGE_BYTES,
            max_turns=task.settings.turns,
            max_budget_usd=dollars,
            output_format={"type": "json_schema", "schema": {key: schema[key] for key in schema if key != "$schema"}},
            extra_args={"no-session-persistence": None},
            env=environment(self._settings, str(folder / "config")),
            stderr=self._stderr.append,
        )

    async def _before_tool(self, call: Any, _id: str | None, _context: Any) -> Any:
        """No rule permits a write; only this hook does. So if it ever fails to run, writes are denied."""
        try:
            tool, arguments = call["tool_name"], call["tool_input"]
            refused = gate.refusal(self._task, self._root, tool, arguments)
            if tool != gate.ANSWER:
                name = tool.removeprefix(gate.full_name(""))
                self._note("call", tool=name, arguments=arguments, refused=refused or "")
        except Exception as error:  # the SDK would take an exception for consent
            refused = f"The call could not be checked: {error}"
        if not refused and tool not in gate.WRITERS:
            return {}  # `allow` would lift the CLI's own confinement of reads
        decision = {"permissionDecision": "deny" if refused else "allow", "permissionDecisionReason": refused or ""}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    def _served(self, tool: Tool) -> sdk.SdkMcpTool[Any]:
        async def handle(arguments: dict[str, Any]) -> dict[str, Any]:
            try:
                output = await asyncio.wrap_future(self._errand(lambda: tool.handler(arguments)))
            except Exception as error:
                text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
                return {"content": [{"type": "text", "text": redact(text)}], "is_error": True}
            return {
                "content": [
                    {"type": "image", "data": _base64(part), "mimeType": part.media_type}
                    if isinstance(part, Image)
                    else {"type": "text", "text": redact(part).encode(errors="replace").decode()}
                    for part in ([output] if isinstance(output, str) else output)
                ]
            }

        return sdk.SdkMcpTool(tool.name, tool.description, {"properties": {}, **tool.parameters}, handle)

    async def _talk(self, options: sdk.ClaudeAgentOptions) -> None:
        async with sdk.ClaudeSDKClient(options) as client:
            await client.query(self._prompt())
            self._client = client
            async for message in client.receive_response():
                self._hear(message)

    async def _prompt(self) -> AsyncIterator[dict[str, Any]]:
        content: list[dict[str, Any]] = [
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": _base64(image)}}
            for image in self._task.images
        ]
        if shared := self._task.shared:
            # The API takes four such marks, and the CLI sets three.
            mark = {} if os.environ.get("DISABLE_PROMPT_CACHING") else {"cache_control": {"type": "ephemeral"}}
            content.insert(0, {"type": "text", "text": shared, **mark})
        content.append({"type": "text", "text": self._task.text})
        yield {"type": "user", "message": {"role": "user", "content": content}, "parent_tool_use_id": None}

    def _hear(self, message: object) -> None:
        match message:
            case sdk.ResultMessage():
                self._result = message
            case sdk.SystemMessage(subtype="api_retry"):
                status = message.data.get("error_status")
                self._note("retry", status=status)
                if status in _REFUSED:
                    self._stopped = "no-access"
            case sdk.AssistantMessage() | sdk.UserMessage():
                self._note("reply")
                if getattr(message, "error", None) in ("authentication_failed", "billing_error"):
                    self._stopped = "no-access"
                for block in message.content:
                    if isinstance(block, sdk.TextBlock):
                        self._note("text", text=block.text)
                    elif isinstance(block, sdk.ToolUseBlock) and block.name == gate.ANSWER:
                        self._offered = block.input
                        self._note("answer", value=block.input)
                    elif isinstance(block, sdk.ToolResultBlock):
                        self._note("result", text=_text(block.content)[:_RECORDED_RESULT], error=bool(block.is_error))

    def _answer(self) -> Answer:
        result = self._result
        status, detail = self._ending()
        value = result.structured_output if result and status == "answered" else None
        if status == "budget" and self._offered is not None:  # the CLI drops the answer that took the last dollar
            status, detail, value = "answered", "", self._offered
        models = ", ".join(result.model_usage or ()) if result else ""
        cost = round((result and result.total_cost_usd) or 0.0, 6)
        return Answer(status, value, detail, cost, models or self._task.settings.model)

    def _ending(self) -> tuple[Status, str]:
        task, result = self._task, self._result
        if result and result.structured_output is not None:
            return "answered", ""
        said = one_line(redact((result and result.result) or " ".join(self._stderr)), 300)
        if self._stopped == "no-access" or (result and result.api_error_status in _REFUSED):
            return "no-access", (
                f"Claude refused the credentials ({provider(self._settings)}). {said} "
                f"Check that they are valid and have credit. {HOW_TO_GET_ACCESS}"
            )
        if self._stopped == "cancelled":
            return "cancelled", f"The {task.name} was cancelled."
        if self._stopped:
            return "timeout", f"The {task.name} ran out of time. Raise its `timeout`, or `agents.time`."
        if result is None:
            return "unavailable", f"The {task.name}'s process failed: {said} Check that claude-agent-sdk runs here."
        if result.subtype == "error_max_turns":
            return "turns", f"The {task.name} used its {task.settings.turns} turns. Raise its `turns`."
        if result.subtype == "error_max_budget_usd":
            return "budget", f"The {task.name} spent its share of the budget. Raise `agents.dollars`."
        if result.is_error and result.subtype != "error_max_structured_output_retries":
            return "unavailable", f"The model did not answer the {task.name}: {said} Check its `model`, or try later."
        return "no-answer", f"The {task.name} gave no answer in the form asked for."


def _base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def _text(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text") or f"[{part.get('type')}]" for part in content)
    return content or ""
