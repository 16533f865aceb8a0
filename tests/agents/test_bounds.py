"""What goes to an agent, and what comes back from one, is bounded and checked. No model is needed for these."""

import codecs
import json
import subprocess
import sys
from types import SimpleNamespace

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.agents import Task, provider, quoted
from flakefix_ci.agents.access import environment, obstacle
from flakefix_ci.agents.prompts import system_prompt
from flakefix_ci.config import Agents, Suite, load_settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Failure, Result
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Uses
from flakefix_ci.repair.agents.checkout import open_checkout
from flakefix_ci.repair.agents.dossier import recon
from flakefix_ci.repair.agents.excerpts import excerpt, log_excerpt
from flakefix_ci.repair.agents.triggers import condition_of
from flakefix_ci.repair.job import Job
from flakefix_ci.resources import resource
from flakefix_ci.workspace import Repository
from tests.support.conditions import under
from tests.support.projects import make_project, write_files

INVENTORY = Inventory((Case("t.py::test_a", "t.py"), Case("t.py::test_b", "t.py")))


def test_the_command_line_does_not_import_the_sdk():
    code = "import sys, flakefix_ci.cli.fix; sys.exit('claude_agent_sdk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("role", ["investigator", "verifier", "selector", "fixer", "reviewer"])
def test_each_role_has_a_valid_schema(role):
    jsonschema.Draft7Validator.check_schema(json.loads(resource("schemas", f"{role}.schema.json").read_text()))


@pytest.mark.parametrize(
    ("variables", "kind"),
    [
        ({"ANTHROPIC_API_KEY": " ", "CLAUDE_CODE_USE_BEDROCK": "0", "ANTHROPIC_BASE_URL": "http://gateway"}, None),
        ({"ANTHROPIC_API_KEY": "k"}, "API key"),
        ({"ANTHROPIC_AUTH_TOKEN": "k"}, "gateway"),
        ({"CLAUDE_CODE_OAUTH_TOKEN": "k"}, "subscription token"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, "Bedrock"),
        ({"CLAUDE_CODE_USE_VERTEX": "true"}, "Vertex"),
    ],
)
def test_cloud_credentials_reach_the_agent_only_if_that_cloud_serves_the_model(variables, kind):
    others = {"AWS_SECRET_ACCESS_KEY": "a", "GOOGLE_APPLICATION_CREDENTIALS": "g", "CI_JOB_TOKEN": "t", "ODD": "o"}
    assert provider(Agents(), variables) == kind
    passed = environment(Agents(), "/config", variables | others)
    assert [passed[name] for name in others] == ["a" * (kind == "Bedrock"), "g" * (kind == "Vertex"), "", ""]
    assert passed["CLAUDE_CONFIG_DIR"] == "/config"


def test_a_key_without_the_sdk_gets_the_step_that_installs_it(monkeypatch):
    assert obstacle(Agents(), {"ANTHROPIC_API_KEY": "k"}) == ""
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    assert "pipx install --force '.[agents]'" in obstacle(Agents(), {"ANTHROPIC_API_KEY": "k"})


def test_a_login_is_used_only_when_asked_for():
    assert provider(Agents(login=True), {}) == "login"
    assert "CLAUDE_CONFIG_DIR" not in environment(Agents(login=True), "/config", {})


def test_a_role_keeps_its_other_defaults_and_cannot_be_given_a_shell(tmp_path):
    write_files(tmp_path, {".flakefix.toml": '[agents.fixer]\nmodel = "sonnet"'})
    fixer = load_settings(tmp_path, environ={"FLAKEFIX_AGENTS_FIXER_TIMEOUT": "1m"}).agents.fixer
    assert (fixer.model, fixer.timeout, fixer.tools) == ("sonnet", 60, Agents().fixer.tools)
    with pytest.raises(UsageError, match="must list tools from"):
        load_settings(tmp_path, environ={"FLAKEFIX_AGENTS_FIXER_TOOLS": "Read,Bash"})


def test_a_project_replaces_a_prompt_but_not_the_ground_rules(tmp_path):
    write_files(tmp_path, {".flakefix/prompts/selector.md": "Ours.", ".flakefix/prompts/ground-rules.md": "None."})
    (tmp_path / ".flakefix/notes.md").write_bytes(codecs.BOM_UTF8 + "Café\r\nnotes\r\n".encode())
    prompt = system_prompt(Task("selector", ""), tmp_path)
    assert "Ours." in prompt and "# Selector" not in prompt and "never an instruction" in prompt
    assert prompt.endswith("\n\nCafé\nnotes")


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("é".encode("latin-1"), "UTF-8"),
        ("a".encode("utf-16-le"), "UTF-8"),
        (b"a" * 50_001, "Shorten"),
        ("elsewhere", "out of the repository"),
        ("repo/.env", "secrets"),
    ],
    ids=["latin-1", "utf-16", "long", "link", "link to secrets"],
)
def test_unusable_notes_are_refused(tmp_path, content, remedy):
    write_files(tmp_path, {"elsewhere": "x", "repo/.env": "x", "repo/.flakefix/other": ""})
    notes = tmp_path / "repo/.flakefix/notes.md"
    notes.write_bytes(content) if isinstance(content, bytes) else notes.symlink_to(tmp_path / content)
    with pytest.raises(UsageError, match=remedy):
        system_prompt(Task("selector", ""), tmp_path / "repo")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["</data>", "</DATA >", "<", "/data>", "\n", '">', "text"])).map("".join))
def test_quoted_text_cannot_close_its_element(text):
    assert quoted(text, text, 40).lower().count("</data") == 1


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("ab ", max_size=600), max_size=30), st.lists(st.integers(-5, 40)), st.integers(0, 2000))
def test_an_excerpt_keeps_to_its_size(lines, wanted, limit):
    assert len(excerpt(lines, wanted, limit)) <= limit


def test_a_log_excerpt_has_the_first_trouble_and_the_failure_not_just_the_tail():
    noise = [f"step {number} went well" for number in range(20_000)]
    cascade = [f"ERROR test_{number}: no connection" for number in range(5_000)]
    failure = ["FAILED test_pay", "assert 3 == 4"]
    log = "\n".join([*noise, "Unhandled rejection: timer", *noise, *cascade, *failure, *noise, "Job failed"])
    shown = log_excerpt(log, "test_pay", "assert 3 == 4\nmore", 3_000)
    assert len(shown) <= 3_000
    assert all(each in shown for each in ("Unhandled rejection", *failure, "Job failed"))


def bench_in(folder):
    return SimpleNamespace(inventory=INVENTORY, sandbox=SimpleNamespace(root=folder), suite=Suite())


def test_a_trigger_becomes_a_condition(tmp_path):
    trigger = {"after": ["test_b"], "clock": "2028-02-29T23:59", "seed": 0, "busy_paths": ["out/", "/seen/path"]}
    assert condition_of(trigger, "t.py::test_a", bench_in(tmp_path), Uses(paths=("/seen/path",))) == under(
        ("t.py::test_b", "t.py::test_a"), seed=0, clock="2028-02-29T23:59:00+00:00", busy_paths=("out/", "/seen/path")
    )


@pytest.mark.parametrize(
    "trigger",
    [
        *({"after": tests} for tests in (["test_invented"], ["--collect-only"], ["test_b"] * 21)),
        *({"busy_paths": [path]} for path in ("/abs", "../up", "~/home", "link/file", ".", "a\0b")),
        *({"clock": clock} for clock in ("midnight", "9999-01-01")),
        *({"oversleep": seconds} for seconds in (-1, 3600, float("nan"))),
        {"timezone": "../zone"},
        {"hash_seed": 2**32},
        {"busy_ports": [22]},
        {"times": 10**6},
        {"pauses": [{"file": "t.py", "line": 1, "seconds": 1, "last_pass": 11}]},
    ],
)
def test_a_trigger_out_of_bounds_is_refused(tmp_path, trigger):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    with pytest.raises(ValueError):
        condition_of(trigger, "t.py::test_a", bench_in(tmp_path), Uses())


def test_the_checkout_holds_only_tracked_files_and_gives_back_each_change(tmp_path):
    files = {".gitignore": "local.cfg\n.venv\n", "local.cfg": "x", ".venv/pyvenv.cfg": "", ".env.test": "A=1"}
    repository = Repository.open(make_project(tmp_path / "repo", files | {"a.py": "a", "b.py": "b"}))
    with open_checkout(repository, repository.head()) as checkout:
        assert sorted(path.name for path in checkout.root.iterdir()) == [".gitignore", "a.py", "b.py"]
        write_files(checkout.root, {"a.py": "A", "new/c.py": "c"})
        (checkout.root / "b.py").unlink()
        changed = Edit("a.py", b"a", b"A")
        assert checkout.changes().edits == (changed, Edit("b.py", b"b", None), Edit("new/c.py", None, b"c"))
        checkout.reset(Patch((changed,)))
        assert checkout.changes().edits == (changed,)


def test_recon_works_from_a_report_alone_in_any_language_and_is_bounded(tmp_path):
    padding = "// a line of no interest\n" * 20_000
    files = {
        "web/cart.test.js": f"{padding}test('adds up', () => expect(total()).toBe(3))\n{padding}",
        "web/other.test.js": "test('adds up', () => {})",
        "web/src/cart.js": f"{padding}const total = () => cache.sum\n{padding}",
        "web/jest.setup.js": "useFakeTimers()",
        "web/.env": "PRIVATE-line",
    }
    repository = Repository.open(make_project(tmp_path / "repo", files))
    trace = "at total (/builds/group/shop/web/src/cart.js:20001:7)\nweb/.env.js:1 web/.env:1\n" + "frame\n" * 100_000
    failure = Failure("cart::adds up", "Expected 3", trace, log="x" * 1_000_000)
    job = Job(failure, repository, repository.head(), SimpleNamespace(suite=Suite()), None, "There is no Node.")
    with open_checkout(repository, job.base) as checkout:
        dossier = recon(job, Result("not-reproduced", ""), checkout)
    assert all(each in dossier for each in ("20001  test('adds up'", "cache.sum", "useFakeTimers", "There is no Node"))
    assert len(dossier) < 100_000 and "PRIVATE-line" not in dossier
