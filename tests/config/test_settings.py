import shlex
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.config import Settings, Suite, load_settings, loading
from flakefix_ci.config.values import Seconds
from flakefix_ci.domain.errors import UsageError


@pytest.fixture
def load(tmp_path):
    def load(text="", flags=None, **variables):
        (tmp_path / ".flakefix.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(tmp_path, flags or {}, {f"FLAKEFIX_{name}": value for name, value in variables.items()})

    return load


def test_no_file_is_needed(tmp_path):
    assert load_settings(tmp_path, environ={}) == Settings(greens=3, suites=(Suite(folder="."),))


def test_flags_beat_variables_which_beat_the_file(load):
    assert load("greens = 4", {"greens": 6}, GREENS="5").greens == 6
    assert load("greens = 4", {"greens": None}, GREENS="5").greens == 5
    assert load("greens = 4", GREENS=" ").greens == 4
    assert load("fork = true", {"fork": False}).fork is False
    assert load("command = 'pytest'", {"command": ()}, COMMAND="[]").suites[0].command == ("pytest",)


MONOREPO = """
version = 1
checks = ["ruff check"]
reset = '''
make db
make données'''

[[suite]]
folder = "./café/"
command = "pytest -k 'not slow'"

[[suite]]
name = "web"
command = ["npx", "jest"]
checks = []
"""


def test_top_level_keys_are_each_suites_defaults(load):
    reset = "make db\nmake données"
    assert load(MONOREPO).suites == (
        Suite(name="café", folder="café", command=("pytest", "-k", "not slow"), checks=("ruff check",), reset=reset),
        Suite(name="web", command=("npx", "jest"), reset=reset),
    )


def test_a_suite_always_has_a_name(load):
    assert [load(text).suites[0].name for text in ("name = ''", "[[suite]]\nname = ''\nfolder = 'a'")] == [
        "default",
        "a",
    ]


def test_a_flag_beats_a_suites_own_value(load):
    assert {suite.command for suite in load(MONOREPO, {"command": ("tox",)}).suites} == {("tox",)}


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(MONOREPO.replace("\n", "\r\n").encode("utf-8-sig")) == load(MONOREPO)


@pytest.mark.parametrize(
    ("value", "seconds"), [("90", 90), ("0.5", 0.5), ('"90s"', 90), ('"5m"', 300), ('"1h 30 min"', 5400)]
)
def test_durations(load, value, seconds):
    assert load(f"budget = {value}").budget == seconds


def test_lists_in_variables(load):
    loaded = load(
        PASS_ENV="A_*, B",
        JOBS="unit,test: [3.12, pg]",
        CHECKS="[ -f a,b ]\nmypy\n",
        ALLOWLIST='["src/a,b.py"]',
        COMMAND="TZ=UTC pytest",
    )
    assert loaded.pass_env == ("A_*", "B")
    assert loaded.suites[0] == Suite(
        jobs=("unit", "test: [3.12, pg]"),
        checks=("[ -f a,b ]", "mypy"),
        allowlist=("src/a,b.py",),
        command=("env", "TZ=UTC", "pytest"),
    )


def test_a_relative_path_starts_from_where_it_was_written(load, tmp_path):
    assert load("runs_dir = 'runs'").runs_dir == tmp_path / "runs"
    assert load(RUNS_DIR="runs").runs_dir == Path.cwd() / "runs"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("green = 3", "'green'.*nearest known one is `greens`"),
        ("keep-home = true", "`keep_home`"),
        ("[[suites]]", "`suite`"),
        ("[[suite]]\ncomand = 'x'", r"\[\[suite\]\] 1.*`command`"),
        ("[[suite]]\ngreens = 2", "Move it above"),
        ("[suite]\nname = 'x'", r"the line \[\[suite\]\]"),
        ("[[suite]]\n[[suite]]", "own `name`"),
        ("greens = 0", "1 or more, but it is 0"),
        ("greens = true", "whole number"),
        ("greens = 2.5", "whole number"),
        ("budget = -1", "above zero"),
        ("budget = nan", "above zero"),
        ("budget = '5ms'", '"5m"'),
        ("fork = 'maybe'", "true or false"),
        ("checks = [1]", "list of texts"),
        ("reset = ['a']", "must be text"),
        ("folder = 'a/../..'", "inside the repository"),
        ("folder = '/etc'", "inside the repository"),
        ("command = 'cd a && pytest'", "without shell operators"),
        ('command = "pytest -k \'a"', "quotes"),
        ("version = 2\nnew_key = 1", "format version 2.*Upgrade"),
        ("version = '0.1.0'", "Write `version = 1`"),
        ("runs_dir = ''", "must be a path"),
        ("[qa.tester]\ntools = ['Read']", "QA agents get no files"),
        ("\ngreens: 3", "not valid TOML.*line 2"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
        ("name = 'é'".encode("latin-1"), "Save it as UTF-8"),
        ("greens = 3".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_gets_cause_and_remedy(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


def test_a_folder_cannot_link_out_of_the_repository(load, tmp_path):
    (tmp_path / "out").symlink_to(tmp_path.parent)
    with pytest.raises(UsageError, match="link out of the repository"):
        load("folder = 'out'")


def test_errors_name_the_variable_or_flag(load):
    with pytest.raises(UsageError, match=r"FLAKEFIX_BUDGT\. The nearest known one is FLAKEFIX_BUDGET\.$"):
        load(BUDGT="5m")
    with pytest.raises(UsageError, match="FLAKEFIX_GREENS must be"):
        load(GREENS="many")
    with pytest.raises(UsageError, match="--test-timeout must be"):
        load(flags={"test_timeout": "soon"})


def test_a_new_table_needs_only_its_fields(load, monkeypatch):
    @dataclass(frozen=True)
    class Role:
        model: Literal["small", "large"] = "small"
        timeout: Seconds = 60

    @dataclass(frozen=True)
    class Team:
        fixer: Role = Role(timeout=600)
        judge: Role = Role()

    @dataclass(frozen=True)
    class Extended(Settings):
        team: Team = Team()

    monkeypatch.setattr(loading, "Settings", Extended)
    loaded = load("[team.judge]\ntimeout = '2m'", TEAM_FIXER_MODEL="large")
    assert loaded.team == Team(fixer=Role("large", 600), judge=Role("small", 120))
    with pytest.raises(UsageError, match=r"`team\.fixer\.model`"):
        load("[team.fixer]\nmodle = 'large'")
    with pytest.raises(UsageError, match="one of small, large"):
        load(flags={"team.judge.model": "huge"})


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.text("ab '\"\\é$#[],", max_size=6), max_size=4))
def test_a_quoted_command_comes_back_word_for_word(words):
    environ = {"FLAKEFIX_COMMAND": shlex.join(["pytest", *words])}
    assert load_settings(Path(__file__).parent, environ=environ).suites[0].command == ("pytest", *words)


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    names = {field.name for table in (Settings, Suite) for field in fields(table)} - {"suites"}
    assert [name for name in names if f"`{name}`" not in page] == []
