"""The settings and their defaults.

These dataclasses drive the loading. A new field is a new setting, and a field whose type is a dataclass is a table.
`Annotated[type, reader]` gives a field its own reader.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from flakefix_ci.config.values import (
    Count,
    Patterns,
    Seconds,
    read_folder,
    read_items,
    read_patterns,
    read_whole,
    split_words,
)


@dataclass(frozen=True)
class Suite:
    name: str = "default"
    folder: Annotated[str, read_folder] = "."
    """Where its commands run, from the repository's root."""
    command: Annotated[tuple[str, ...], lambda value: read_items(value, split_words)] = ()
    """Runs the whole suite. Empty means that it is detected."""
    runner: str = ""
    """The adapter for that command. Empty means that the command shows it."""
    junit: str = ""
    """For the generic runner: a glob of the reports that the command writes, from `folder`."""
    select: Annotated[tuple[str, ...], lambda value: read_items(value, split_words)] = ()
    """For the generic runner: the command that runs one test, with placeholders such as `{name}`."""
    checks: tuple[str, ...] = ()
    """Shell lines that a patch must not break, such as a linter."""
    allowlist: Patterns = ()
    """Gitignore patterns of files that a patch may edit, beside the default ones."""
    reset: str = ""
    """A shell line that restores the suite's database or other services between trials."""
    jobs: Patterns = ()
    """Globs of the CI jobs that run this suite."""


READING = ("Read", "Grep", "Glob")
EDITING = (*READING, "Edit", "Write")


def _tools(value: object) -> tuple[str, ...]:
    if not set(names := read_patterns(value)) <= set(EDITING):
        raise ValueError(f"must list tools from {', '.join(EDITING)}")
    return names


@dataclass(frozen=True)
class Role:
    """What one kind of agent may use."""

    model: str = "sonnet"
    turns: Count = 30
    timeout: Seconds = 600.0
    tools: Annotated[tuple[str, ...], _tools] = ()


def _no_tools(value: object) -> tuple[str, ...]:
    if read_patterns(value):
        raise ValueError("must be empty, since QA agents get no files")
    return ()


@dataclass(frozen=True)
class QaRole(Role):
    tools: Annotated[tuple[str, ...], _no_tools] = ()


@dataclass(frozen=True)
class Agents:
    dollars: float = 5.0
    """For all the agents of one run together, as is `time`."""
    time: Seconds = 2700.0
    cycles: Count = 3
    tries: Count = 4
    """For each step of a plan."""
    experiments: int = 12
    """Trials that one agent may ask for."""
    team: Literal["full", "lone"] = "full"
    commands: tuple[str, ...] = ()
    """Shell lines that the fixer may run."""
    review_lines: int = 40
    """A diff with more changed lines than this is reviewed."""
    review_rounds: Count = 3
    criteria: tuple[str, ...] = ()
    """What the project wants the reviewer to insist on."""
    login: bool = False
    """Without other credentials, use this user's Claude login."""
    retries: int = 4
    stall: Seconds = 120.0
    """The silence after which a request is given up."""
    investigator: Role = Role(tools=READING)
    verifier: Role = Role(turns=15, timeout=300.0, tools=READING)
    selector: Role = Role("haiku", 4, 120.0)
    fixer: Role = Role("opus", 40, 900.0, EDITING)
    reviewer: Role = Role(turns=4, timeout=300.0)


@dataclass(frozen=True)
class GitLab:
    test: str = ""
    """The test to work on, whatever failed."""
    job: str = ""
    """The only job whose failures count."""
    max_open: Count = 3
    """Merge requests of ours that may be open at once; and as many issues."""
    max_pipelines: Count = 10
    """Pipelines and job retries that one job may start, and that one commit of ours may get."""
    max_flakes: Count = 3
    """Investigations in one job."""
    max_pending: Seconds = 300.0
    """How long a verification may wait for a runner."""
    may_run: Patterns = ()
    """Globs of the jobs that may start on our branches, although they look like deployments."""
    user: str = "nobody"
    """Whom the project's commands run as, when the job is root."""


@dataclass(frozen=True)
class Nightly:
    days: Count = 30
    """How far back the history goes."""
    hunt: bool = True
    hunt_budget: Seconds = 600.0
    fan_out: bool = True
    """Give each flake a job of a child pipeline, instead of taking them in turn."""
    quarantine: bool = False
    """Offer one, by merge request, for a flake that blocks pipelines and has no fix."""
    quarantine_days: Count = 30
    owner: str = ""
    """Of a quarantine, where CODEOWNERS names nobody."""


@dataclass(frozen=True)
class Login:
    """How code signs in to the app under QA. The password is in the variable QA_PASSWORD."""

    path: str = ""
    """The page with the form. Empty means that there is none."""
    user: str = ""
    user_field: str = ""
    """A CSS selector, as is `password_field`. Empty means that it is found."""
    password_field: str = ""
    api: Literal["page", "basic"] = "page"


@dataclass(frozen=True)
class Qa:
    url: str = ""
    start: str = ""
    """A shell line that starts the app. Without `url`, it must listen on $PORT."""
    folder: Annotated[str, read_folder] = "."
    ready: str = "/"
    """The path that answers once the app is up."""
    start_timeout: Seconds = 120.0
    reset: str = ""
    """A shell line that restores the app's data before each attempt and replay."""
    origins: Patterns = ()
    """Those that the browser may reach, beside that of `url`."""
    writes: bool | None = None
    """Whether the browser may change data. By default, only if all the app's origins are on this machine."""
    plan: Path | None = None
    flows: Count = 3
    attempts: Count = 2
    calls: Count = 90
    patience: Seconds = 5.0
    """How long a step waits for the network to go quiet, and a check for its values to agree."""
    screens: int = 8
    max_issues: Count = 5
    save_tests: Path | None = None
    test_runs: Count = 5
    """Runs in the lab that a test must pass before it is saved."""
    browser: Path | None = None
    login: Login = Login()
    planner: QaRole = QaRole(turns=6, timeout=300.0)
    tester: QaRole = QaRole(turns=110, timeout=1200.0)
    critic: QaRole = QaRole(turns=4, timeout=300.0)


@dataclass(frozen=True)
class Review:
    commits: bool = True
    """In a job on the default branch: review its new commits; and with `requests`, the open merge requests."""
    requests: bool = True
    drafts: bool = False
    agent: Role = Role(tools=READING)


@dataclass(frozen=True)
class DocsSync:
    paths: Patterns = ("*.md", "*.markdown")
    agent: Role = Role(turns=40, timeout=900.0, tools=EDITING)


@dataclass(frozen=True)
class BrainSync:
    project: str = ""
    """The knowledge repository's path on the job's GitLab. Outside a job, `checkout` names it."""
    checkout: Path | None = None
    page: str = ""
    """Empty means projects/NAME.md."""
    min_lines: int = 8
    agent: Role = Role(turns=15, tools=READING)


@dataclass(frozen=True)
class Upkeep:
    ignore: Patterns = ()
    """Gitignore patterns of files whose changes no agent reads."""
    part_size: Annotated[int, lambda value: read_whole(value, least=2000)] = 60_000
    """The characters of a diff that one agent gets."""
    history: Count = 20
    """The commits that the first docs-sync or brain-sync covers."""
    review: Review = Review()
    docs: DocsSync = DocsSync()
    brain: BrainSync = BrainSync()


@dataclass(frozen=True)
class Settings:
    greens: Count = 3
    """Consecutive green runs that a patch needs."""
    budget: Seconds | None = None
    """The lab's time for one flake."""
    test_timeout: Seconds | None = None
    """The time after which one test counts as hung."""
    runs_dir: Path | None = None
    pass_env: Patterns = ()
    """Globs of secret-looking variables that tests may see."""
    keep_home: bool = False
    """Give tests the real home folder instead of a throwaway one."""
    fork: bool = True
    """Let forks of a warm process serve the lab's search."""
    confine: bool = True
    """Keep patched code from changing anything outside the scratch copy that the untouched tests do not."""
    agents: Agents = Agents()
    gitlab: GitLab = GitLab()
    nightly: Nightly = Nightly()
    qa: Qa = Qa()
    upkeep: Upkeep = Upkeep()
    suites: tuple[Suite, ...] = (Suite(),)
