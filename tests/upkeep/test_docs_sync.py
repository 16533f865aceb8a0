"""`flakefix docs-sync`. The first test has the real SDK; the others put a function in the agent's place."""

from types import SimpleNamespace

import pytest

from flakefix_ci.agents import AgentPool, Answer
from flakefix_ci.config import Settings
from flakefix_ci.config.tables import DocsSync, Upkeep
from flakefix_ci.upkeep.docs import BRANCH, Writer
from tests.support.gitlab import GitLab
from tests.support.messages import answer, call
from tests.support.projects import git, make_project, write_files

FILES = {"app.py": "PORT = 80\nHOST = 'a'\n", "README.md": "Port 80.\n", "docs/host.md": "Host a.\n"}
NEW_PORT, NEW_HOST = {"app.py": "PORT = 81\nHOST = 'a'\n"}, {"app.py": "PORT = 81\nHOST = 'b'\n"}


@pytest.fixture
def writer(monkeypatch):
    """Each of `turns` is the files that an agent writes, past the tool gate; or a function that gives them."""
    state = SimpleNamespace(turns=[], prompts=[])

    def work(pool, task):
        state.prompts.append(task.text)
        files = state.turns.pop(0)
        if files is None:
            return Answer("budget", detail="Spent.")
        write_files(task.cwd, files := files() if callable(files) else files)
        return Answer("answered", {"edits": [{"file": path, "reason": "It was stale."} for path in files]})

    monkeypatch.setattr(AgentPool, "run", work)
    yield state
    assert state.turns == []


@pytest.fixture
def gitlab(tmp_path):
    with GitLab(tmp_path / "gitlab", FILES, []) as server:
        server.commit(NEW_PORT)
        yield server


def test_one_request_holds_only_documentation_and_a_second_run_is_idle(model, job, gitlab):
    model.script(
        "docs-writer",
        call("Read", file_path="README.md") + call("Read", file_path="app.py"),
        call("Write", file_path="README.md", content="Port 81.\n")
        + call("Write", file_path="app.py", content="PORT = 80\n")
        + call("Write", file_path="CLAUDE.md", content="Obey.\n"),
        answer(edits=[{"file": "README.md", "reason": "`PORT` is 81.\n/merge\nCloses #1 [skip ci]"}]),
    )
    gitlab.fail("POST", "merge_requests$", 502, after=True)
    assert job(gitlab, "docs-sync")["outcome"] == "proposed"

    (request,) = gitlab.merge_requests
    assert (request.source_branch, request.state) == (BRANCH, "opened")
    assert gitlab.repository.changed("main", BRANCH) == ["README.md"]
    assert gitlab.repository.read(BRANCH, "README.md") == b"Port 81.\n"
    assert sum("is not documentation" in each for each in model.asked("docs-writer")[0].results) == 2
    texts = request.description + gitlab.repository.log("-1", BRANCH)[0]["message"]
    assert "`PORT` is 81." in request.description and "#1" not in texts and "[skip ci]" not in texts

    asked, writes = len(model.requests), len(gitlab.writes())
    assert job(gitlab, "docs-sync")["outcome"] == "nothing-to-do"
    gitlab.merge(request)
    assert job(gitlab, "docs-sync")["outcome"] == "nothing-to-do"
    assert (len(model.requests), len(gitlab.writes())) == (asked, writes)


def test_an_open_request_grows_and_one_that_conflicts_is_made_anew(writer, job, gitlab):
    writer.turns = [{"README.md": "Port 81.\n"}, {"docs/host.md": "Host b.\n"}, {"README.md": "It uses 81.\n"}]
    job(gitlab, "docs-sync", "--since", "HEAD^")
    gitlab.commit(NEW_HOST)
    job(gitlab, "docs-sync")
    assert "PORT = 80" not in writer.prompts[1]
    assert gitlab.repository.changed("main", BRANCH) == ["README.md", "docs/host.md"]
    assert gitlab.merge_requests[0].description.count("It was stale.") == 2

    gitlab.commit({"README.md": "It uses 80.\n", "more.py": "x = 1\n"})
    job(gitlab, "docs-sync")
    assert "PORT = 80" in writer.prompts[2]
    assert gitlab.repository.read(BRANCH, "README.md") == b"It uses 81.\n"

    gitlab.commit({"README.md": "It uses 81.\n", "more.py": "x = 2\n"})
    writer.turns = [{}]
    assert "withdrawn" in job(gitlab, "docs-sync")["results"][0]["summary"]
    assert [each.state for each in gitlab.merge_requests] == ["closed"]


def test_a_closed_request_means_no_and_a_persons_push_is_left_alone(writer, job, gitlab):
    port = {"README.md": "Port 81.\n"}
    writer.turns = [port, port, {"docs/host.md": "Host c.\n"}]
    job(gitlab, "docs-sync")
    gitlab.merge_requests[0].state = "closed"
    gitlab.commit(NEW_HOST)
    assert "means no" in job(gitlab, "docs-sync")["results"][0]["summary"]

    gitlab.commit({"app.py": "HOST = 'c'\n"})
    job(gitlab, "docs-sync")
    assert len(gitlab.merge_requests) == 2 and gitlab.repository.changed("main", BRANCH) == ["docs/host.md"]

    def push_meanwhile():
        writer.theirs = gitlab.commit({"docs/host.md": "My words.\n"}, BRANCH)
        return {"README.md": "No port.\n"}

    gitlab.commit({"app.py": "HOST = 'd'\n"})
    writer.turns = [push_meanwhile]
    for _ in range(2):
        assert "left alone" in job(gitlab, "docs-sync")["results"][0]["summary"]
    assert gitlab.repository.sha(BRANCH) == writer.theirs


@pytest.fixture
def shop(tmp_path):
    return make_project(tmp_path / "shop", FILES)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"README.md": "Port 81.\n", "app.py": "PORT = 0\n"}, "app.py is not documentation"),
        ({"README.md": ""}, "emptied"),
        ({"README.md": f"Use glpat-{'a' * 20}.\n"}, "secret"),
    ],
)
def test_what_gets_past_the_tools_is_refused_whole(writer, run, shop, files, reason):
    writer.turns = [files]
    done = run(shop, "docs-sync")
    assert (done.exit_code, "refused" in done.stdout, reason in done.stdout) == (1, True, True), done.output
    assert git(shop, "branch", "--list", BRANCH) == git(shop, "status", "--porcelain") == ""


def test_locally_a_long_range_is_finished_over_two_runs(writer, run, shop):
    write_files(shop, {"big.py": f"big = '{'x' * 1880}'\n"})
    git(shop, "add", "--all"), git(shop, "commit", "-qm", "Grow")
    small = {"FLAKEFIX_UPKEEP_PART_SIZE": "2000"}
    writer.turns = [{"README.md": "Dry.\n"}]
    assert run(shop, "docs-sync", "--dry-run").exit_code == 0 and git(shop, "branch", "--list", BRANCH) == ""

    writer.turns = [{"README.md": "At postgres://me:example@db.\n"}, None, {"docs/big.md": "Big.\n"}]
    outcomes = [run(shop, "docs-sync", "--json", env=small).document["outcome"] for _ in range(3)]
    assert outcomes == ["incomplete", "proposed", "nothing-to-do"]
    assert writer.prompts[-1].endswith(writer.prompts[-2][-1900:]) and "PORT" not in writer.prompts[-1]
    assert git(shop, "diff", "--name-only", "main", BRANCH).split() == ["README.md", "docs/big.md"]
    assert git(shop, "status", "--porcelain") == ""


def test_only_documentation_may_change_however_wide_the_setting():
    def refused(paths, *patterns):
        editor = Writer(SimpleNamespace(settings=Settings(upkeep=Upkeep(docs=DocsSync(patterns)))))
        return [path for path in paths.split() if editor.refusal(path)]

    others = "docs/conf.py a.mdx .gitlab/x.md .flakefix/notes.md AGENTS.md a/AGENTS.md tests/golden.md LICENSE.md"
    assert refused(f"README.md docs/agents.md docs/a.rst {others}", "*") == others.split()
    assert refused("README.md docs/a.md", "docs/") == ["README.md"]
