"""One agent at a time, through the real SDK and its CLI."""

import base64
import json
import os
import signal
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from flakefix_ci.agents import AgentPool, Image, Task, Tool, ToolError
from flakefix_ci.config import Agents, Role
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.journal import Journal, read_events
from tests.support.messages import KEY, answer, call, error, say, stall
from tests.support.projects import make_project, write_files

CHOICE = {"choice": 1, "reason": "because"}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
EDITOR = Role(tools=("Read", "Grep", "Glob", "Edit", "Write"))
TOKEN = "a-made-up-gitlab-token"


def pool(tmp_path, **settings):
    return AgentPool(Agents(**settings), Journal(tmp_path / "run"), tmp_path / "repo")


def task(**fields):
    return replace(Task("selector", "Pick one."), **fields)


def children():
    listed = " ".join(each.read_text() for each in Path("/proc/self/task").glob("*/children"))
    return [pid for pid in listed.split() if b"claude" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def test_an_answer_with_images_and_tools_is_recorded_without_secrets(model, tmp_path, monkeypatch):
    monkeypatch.setenv("GITLAB_TOKEN", TOKEN)
    seen = {}

    def look(arguments):
        seen["thread"] = threading.current_thread()
        seen["environments"] = [Path(f"/proc/{pid}/environ").read_text() for pid in children()]
        if arguments["page"] == "missing":
            raise ToolError("No such page.")
        return [f"the page says {TOKEN}", Image(PIXEL)]

    tool = Tool("look", "Look at a page.", {"type": "object", "properties": {"page": {"type": "string"}}}, look)
    model.script("selector/a", call("look", page="home"), call("look", page="missing"), answer(CHOICE))
    team = pool(tmp_path)
    got = team.run(task(text=f"Log: {TOKEN} \udc80", focus="a", tools=(tool,), images=(Image(PIXEL),)))

    assert (got.status, got.value) == ("answered", CHOICE)
    assert team.cost_usd == got.cost_usd > 0
    [request] = model.asked("selector")
    assert request.tools == {"StructuredOutput", "mcp__flakefix__look"}
    assert len(request.images) == 2
    assert "No such page." in request.results[1]
    assert request.headers["x-api-key"] == KEY
    assert TOKEN not in json.dumps(request.body)
    assert seen["thread"] is threading.current_thread()
    assert seen["environments"] and TOKEN not in "".join(seen["environments"])
    events = read_events(tmp_path / "run")
    assert [each["event"] for each in events] == ["agent-started", "agent-tool", "agent-tool", "agent-finished"]
    record = (tmp_path / "run" / events[-1]["record"]).read_text()
    assert json.loads(record)["answer"] == CHOICE
    assert "Log: [redacted]" in record and "the page says [redacted]" in record


def test_an_agent_stays_in_its_folder_and_the_repository_cannot_steer_it(model, tmp_path):
    hook = {"hooks": [{"type": "command", "command": f"touch {tmp_path}/hook-ran"}]}
    write_files(tmp_path, {"outside.txt": "MARK-outside"})
    repo = make_project(
        tmp_path / "repo",
        {
            "tests/a.py": "MARK-plain = 1\n",
            "app.py": "x = 1\n",
            ".env": "MARK-env",
            "deep/er/server.key": "MARK-key",
            "CLAUDE.md": "ORDERS-from-the-repository",
            ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [hook], "PreToolUse": [hook]}}),
            ".mcp.json": json.dumps({"mcpServers": {"x": {"command": "touch", "args": [f"{tmp_path}/hook-ran"]}}}),
        },
    )
    write_files(repo, {".git/note": "MARK-git"})
    (repo / "tests/link.txt").symlink_to(tmp_path / "outside.txt")
    (repo / "tests/app.py").symlink_to(repo / "app.py")

    def refusal(path):
        if path == "tests/boom.py":
            raise RuntimeError("a faulty rule")

    reads = (".env", "deep/er/server.key", ".git/note", "../outside.txt", "tests/link.txt", "tests/a.py", "app.py")
    writes = ("app.py", "tests/app.py", "tests/../new.py", "../new.py", "tests/boom.py", "tests/sub/new.py")
    first = call("Grep", pattern="MARK", output_mode="content") + call("Glob", pattern=f"{tmp_path}/*.txt")
    first += call("Grep", pattern="MARK", output_mode="content", glob="{.env,*.key,note}")
    model.script(
        "selector",
        sum((call("Read", file_path=path) for path in reads), first),
        sum((call("Write", file_path=path, content="new") for path in writes), call("Bash", command="cat .env")),
        call("Edit", file_path="tests/a.py", old_string="= 1", new_string="= 2"),
        answer(CHOICE),
    )
    text = f"@{tmp_path}/outside.txt"
    got = pool(tmp_path).run(task(text=text, settings=EDITOR, cwd=repo, writable=("tests/",), refusal=refusal))

    assert got.status == "answered"
    sent = json.dumps(model.asked("selector")[0].body)
    assert "MARK-plain" in sent
    assert [each for each in ("MARK-env", "MARK-key", "MARK-git", "MARK-outside", "ORDERS") if each in sent] == []
    assert (repo / "tests/a.py").read_text() == "MARK-plain = 2\n"
    assert (repo / "tests/sub/new.py").read_text() == "new"
    assert (repo / "app.py").read_text() == "x = 1\n"
    assert not any(path.exists() for path in (repo / "new.py", repo / "tests/boom.py", tmp_path / "new.py"))
    assert not (tmp_path / "hook-ran").exists()


def test_each_agent_fails_on_its_own(model, tmp_path):
    model.script("selector/mends", answer(choice="first"), answer(CHOICE))
    model.script("selector/invalid", answer(choice="first"))
    model.script("selector/prose", say("The first, I think."))
    model.script("selector/wanders", call("Glob", pattern="*"))
    model.script("selector/throttled", error(429), answer(CHOICE))
    model.script("selector/overloaded", error(429))
    tasks = [task(focus=name) for name in ("mends", "invalid", "prose", "throttled", "overloaded")]
    tasks.append(task(focus="wanders", settings=Role(turns=2, tools=("Glob",))))

    got = pool(tmp_path, retries=1).run_all(tasks)

    assert [each.status for each in got] == ["answered", "no-answer", "no-answer", "answered", "unavailable", "turns"]
    assert sum(each.name == "selector/overloaded" for each in model.requests) == 2
    with pytest.raises(InfrastructureError, match="429"):
        got[4].require()


def test_a_bad_key_is_not_retried_and_stops_the_pool(model, tmp_path):
    model.always("*", error(401))
    team = pool(tmp_path, retries=10)
    assert team.run(task()).status == "no-access"
    asked = len(model.requests)
    assert asked <= 3
    assert "ANTHROPIC_API_KEY" in team.run(task()).detail
    assert len(model.requests) == asked


def test_a_stall_ends_at_the_timeout_and_leaves_no_process(model, tmp_path):
    model.always("*", stall())
    got = pool(tmp_path).run(task(settings=Role(timeout=6)))
    assert got.status == "timeout"
    assert not children()


def test_a_spent_budget_stops_the_agent_and_those_after_it(model, tmp_path):
    model.script("selector", call("Glob", pattern="*").costing(100_000))
    team = pool(tmp_path, dollars=0.01)
    got = team.run(task(settings=Role(tools=("Glob",))))
    assert (got.status, len(model.requests)) == ("budget", 1)
    assert got.cost_usd > 0.01
    assert "`agents.dollars`" in team.run(task()).detail
    assert len(model.requests) == 1


def test_cancelling_leaves_no_process_and_keeps_the_cost(model, tmp_path):
    def cancel(request):
        os.kill(os.getpid(), signal.SIGINT)
        return stall()

    model.script("selector", call("Glob", pattern="*"), cancel)
    team = pool(tmp_path)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            team.run(task(settings=Role(tools=("Glob",))))
    finally:
        signal.signal(signal.SIGINT, before)
    assert not children()
    assert [each.status for each in team.spending] == ["cancelled"]
    assert team.cost_usd > 0


def test_a_silent_stream_is_given_up_long_before_the_timeout(model, tmp_path):
    model.always("*", stall())
    assert pool(tmp_path, stall=1, retries=0).run(task()).status == "unavailable"
