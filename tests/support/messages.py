"""A scripted stand-in for the Messages API, on loopback. The real SDK and its CLI talk to it.

    with Messages() as model:
        model.use(monkeypatch)  # or pass env=model.environment to the command
        model.script("fixer", call("Read", file_path="tests/test_a.py"), answer(title="..."))
        ...
        assert "..." in model.asked("fixer")[0].prompt

Each `script` is one conversation, given to the next agent of that role, or of that `role/focus`. Each request takes the
next step, and the last step repeats. A step may be a function from the Request to a step. An agent without a script
gets an error, and fails the test when the block ends.
"""

import itertools
import json
import os
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-key-for-tests"
_ERRORS = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


@dataclass(frozen=True)
class Step:
    blocks: tuple = ()
    status: int = 200
    stalls: bool = False
    tokens: int = 1000
    """Input tokens, from which the SDK works out the cost."""

    def __add__(self, other):
        """Both steps' tool calls in one turn."""
        return Step(self.blocks + other.blocks)

    def costing(self, tokens):
        return Step(self.blocks, tokens=tokens)


def call(tool, /, **arguments):
    """Call a built-in tool, such as `Read`, or one of the task's own by its plain name. Paths may be relative."""
    name = tool if tool[0].isupper() else f"mcp__flakefix__{tool}"
    return Step(({"type": "tool_use", "name": name, "input": arguments},))


def answer(value=None, /, **fields):
    return call("StructuredOutput", **{**(value or {}), **fields})


def say(text):
    return Step(({"type": "text", "text": text},))


def error(status):
    return Step(status=status)


def stall():
    """Start a reply, and never finish it."""
    return Step(stalls=True)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "\n".join(block["text"] for block in _blocks(content) if block["type"] == "text")


@dataclass
class Request:
    body: dict
    headers: dict

    @property
    def system(self):
        return _text(self.body.get("system", ""))

    @property
    def name(self):
        """`role` or `role/focus`."""
        own = [block["text"] for block in self._from_user if block["type"] == "text"]
        found = [re.match(r"Role: (.+)", text) for text in own] + [re.search(r"^Role: (.+)", self.system, re.MULTILINE)]
        return next((each[1] for each in found if each), "")

    @property
    def prompt(self):
        return _text(self._from_user)

    @property
    def tools(self):
        return {tool["name"] for tool in self.body.get("tools", ())}

    @property
    def results(self):
        """The text of each tool result so far."""
        return [_text(block.get("content", "")) for block in self._from_user if block["type"] == "tool_result"]

    @property
    def images(self):
        """The `source` of each image so far, in the prompt or in a tool's result."""
        inner = [each for block in self._from_user for each in _blocks(block.get("content", []))]
        return [block["source"] for block in self._from_user + inner if block["type"] == "image"]

    @property
    def _from_user(self):
        return [block for each in self.body["messages"] if each["role"] == "user" for block in _blocks(each["content"])]


@dataclass
class _Conversation:
    steps: tuple
    requests: list = field(default_factory=list)


class Messages:
    def __init__(self):
        self.requests = []
        self.unscripted = []
        self._scripts = defaultdict(list)
        self._standing = {}
        self._conversations = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._ids = itertools.count(1)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.environment = {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self._server.server_port}",
            "ANTHROPIC_API_KEY": KEY,
        }
        return self

    def __exit__(self, kind, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        assert kind or not self.unscripted, f"agents ran without a script: {self.unscripted}"

    def use(self, monkeypatch):
        """Point this process's agents here, with an otherwise empty environment."""
        for name in set(os.environ) - {"PATH", "LANG", "TMPDIR", "PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in {**self.environment, "HOME": "/nonexistent"}.items():
            monkeypatch.setenv(name, value)
        return self

    def script(self, name, *steps):
        """One conversation for the next agent called `name`."""
        self._scripts[name].append(steps)

    def always(self, name, *steps):
        """The conversation of each agent called `name` that has no script of its own. `*` stands for any."""
        self._standing[name] = steps

    def asked(self, name):
        """The last request of each conversation with an agent called `name`. It holds the whole conversation."""
        last = [each.requests[-1] for each in self._conversations.values()]
        return [each for each in last if name in (each.name, each.name.partition("/")[0])]

    def _step(self, request):
        with self._lock:
            self.requests.append(request)
            session = request.headers["x-claude-code-session-id"]
            if session not in self._conversations:
                self._conversations[session] = _Conversation(self._next_script(request.name))
            conversation = self._conversations[session]
            step = conversation.steps[min(len(conversation.requests), len(conversation.steps) - 1)]
            conversation.requests.append(request)
        return step(request) if callable(step) else step

    def _next_script(self, name):
        for key in (name, name.partition("/")[0], "*"):
            if self._scripts[key]:
                return self._scripts[key].pop(0)
            if key in self._standing:
                return self._standing[key]
        self.unscripted.append(name)
        return (error(400),)


def prompt_blocks(body):
    """In the order in which the API caches them."""
    messages = [each for message in body["messages"] for each in _blocks(message["content"])]
    return [*body.get("tools", ()), *_blocks(body.get("system", [])), *messages]


def _breaks_cache_rules(body):
    """At most four marks, and none that lives longer than one before it."""
    lasting = [each["cache_control"].get("ttl") == "1h" for each in prompt_blocks(body) if "cache_control" in each]
    return len(lasting) > 4 or lasting != sorted(lasting, reverse=True)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0] != "/v1/messages":
            return self._error(404)
        if _breaks_cache_rules(body):
            return self._error(400)
        step = model._step(Request(body, {name.lower(): value for name, value in self.headers.items()}))
        if step.status != 200:
            return self._error(step.status)
        blocks = [{**each, "id": f"toolu_{next(model._ids)}"} if "input" in each else each for each in step.blocks]
        message = {
            "id": f"msg_{next(model._ids)}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": blocks,
            "stop_reason": "tool_use" if any("input" in each for each in blocks) else "end_turn",
            "usage": {"input_tokens": step.tokens, "output_tokens": 50},
        }
        try:
            if body.get("stream"):
                self._stream(message, step.stalls)
            elif not step.stalls:  # the CLI repeats a failed stream as a plain request
                self._json(200, message)
        except ConnectionError:
            return  # the agent was stopped
        if step.stalls:
            model._closing.wait()

    def _stream(self, message, stalls):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self._event("message_start", message={**message, "content": [], "stop_reason": None})
        if stalls:
            return
        for index, block in enumerate(message["content"]):
            if "input" in block:
                empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            else:
                empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
            self._event("content_block_start", index=index, content_block={**block, **empty})
            self._event("content_block_delta", index=index, delta=delta)
            self._event("content_block_stop", index=index)
        self._event("message_delta", delta={"stop_reason": message["stop_reason"]}, usage=message["usage"])
        self._event("message_stop")

    def _event(self, kind, **fields):
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def _error(self, status):
        kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
        self._json(status, {"type": "error", "error": {"type": kind, "message": f"scripted {status}"}})

    def _json(self, status, document):
        data = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
