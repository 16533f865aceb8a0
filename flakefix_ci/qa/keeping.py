"""Turns a flow that passed into a pytest file, and keeps it only if the lab finds it steady."""

import os
import shlex
import sys
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from typing import Any

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import FlakefixError
from flakefix_ci.domain.factors import CPU_LOAD, HASH_SEED, TIMEZONE
from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.journal import Journal
from flakefix_ci.lab.notebook import Notebook
from flakefix_ci.qa.app import App
from flakefix_ci.qa.findings import FlowResult, Step
from flakefix_ci.qa.kit import Site
from flakefix_ci.qa.kit.site import PASSWORD_VARIABLE
from flakefix_ci.qa.plans import Flow
from flakefix_ci.qa.steps import arguments
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.secrets import redact
from flakefix_ci.workspace import Repository, Sandbox

_FOLDER = "flakefix_qa_trial"
_KIT = "qa_kit"
_DISTURBANCES = (
    ("CPU load", Condition().given(CPU_LOAD, True)),
    ("another time zone", Condition().given(TIMEZONE, "Pacific/Kiritimati")),
)
_TEST_TIMEOUT = 600.0


@dataclass(frozen=True)
class Kept:
    path: str
    """Empty if the test was not saved."""
    note: str


def source(flow: Flow, steps: tuple[Step, ...], site: Site, url: str) -> str:
    """The model's words appear only as Python literals. `url` is the default for QA_URL, if there is one."""
    fields = {name: getattr(site, name) for name in ("others", "writes", "patience")}
    fields = {name: value for name, value in fields.items() if value != getattr(Site, name)}
    options = [f'os.environ.get("QA_URL", {url!r})' if url else 'os.environ["QA_URL"]', *_keywords(fields)]
    if site.login:
        options.append(f"login=Login({', '.join(_keywords({k: v for k, v in asdict(site.login).items() if v}))})")
    lines = [
        '"""Recorded by `flakefix qa`. It needs the app running at QA_URL, and any password in QA_PASSWORD."""',
        "",
        "import os",
        "",
        f"from .{_KIT} import {'Login, ' if site.login else ''}Site, visit",
        "",
        "",
        f"def {_name(flow)}():",
        f"    {flow.title!r}",
        *_call("    ", "site = Site", options),
        f"    with visit(site{'' if flow.signed_in else ', signed_in=False'}) as app:",
        *(line for step in steps for line in _call("        ", f"app.{step['do']}", _keywords(arguments(step)))),
        "        assert not app.faults",
    ]
    return redact("\n".join(lines) + "\n")


def keep(result: FlowResult, app: App, repository: Repository, settings: Settings, journal: Journal) -> Kept:
    """Write the test into `qa.save_tests`, beside the kit that it imports. No file there is ever replaced."""
    qa, flow = settings.qa, result.flow
    assert qa.save_tests is not None
    path = qa.save_tests / f"{_name(flow)}.py"
    if os.path.lexists(path):
        return Kept("", f"{path.name} is there already, and was left alone.")
    best = max(result.attempts, key=lambda each: (len(each.checked), -len(each.steps)))
    kit = (each for each in files("flakefix_ci.qa.kit").iterdir() if each.name.endswith(".py"))
    contents = {f"{_KIT}/{each.name}": each.read_bytes() for each in kit} | {"__init__.py": b""}
    # An earlier kit stays, so that is the one to try.
    contents |= {name: (path.parent / name).read_bytes() for name in contents if (path.parent / name).is_file()}
    contents[path.name] = source(flow, best.steps, app.site, qa.url).encode()
    try:
        if objection := _objection(contents, app, repository, settings, journal):
            return Kept("", f"Not saved: {objection}")
        for name, content in contents.items():
            if not os.path.lexists(target := path.parent / name):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
    except (FlakefixError, OSError) as error:
        return Kept("", f"Not saved: {one_line(str(error), 300)}")
    shown = path.relative_to(repository.root) if path.is_relative_to(repository.root) else path
    return Kept(str(shown), f"It passed {qa.test_runs} of {qa.test_runs} runs in the lab.")


def _objection(
    contents: dict[str, bytes], app: App, repository: Repository, settings: Settings, journal: Journal
) -> str:
    qa = settings.qa
    trial = {f"flows/{name}": content for name, content in contents.items()} | {"pytest.ini": b"[pytest]\n"}
    patch = Patch(tuple(Edit(f"{_FOLDER}/{name}", None, content) for name, content in trial.items()))
    commit = repository.scratch_commit(repository.head(), patch, "Try a recorded flow")
    where = [f"{name}={value}" for name, value in app.variables.items()]
    variables = [*where, *([f"QA_BROWSER={qa.browser}"] if qa.browser else [])]
    command = ("env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", *variables, sys.executable, "-m", "pytest", "--noconftest")
    # The app runs from the checkout, so that is where its data is reset.
    reset = qa.reset and f"cd {shlex.quote(str(app.folder))} && {shlex.join(['env', *where, 'sh', '-c', qa.reset])}"
    settings = replace(
        settings,
        fork=False,
        pass_env=(*settings.pass_env, PASSWORD_VARIABLE),
        test_timeout=settings.test_timeout or _TEST_TIMEOUT,
    )
    with (
        Sandbox(repository, commit, settings.keep_home) as sandbox,
        open_bench(sandbox, Suite(folder=_FOLDER, command=command, reset=reset), settings) as bench,
    ):
        if not bench.inventory.ids:
            return f"it does not load. {one_line(' '.join(bench.inventory.errors))}"
        test = bench.inventory.ids[0]
        book = Notebook(bench, Failure(test), journal)
        plain = [("plain repetition", Condition())] * qa.test_runs
        runs = [*plain[:1], *_DISTURBANCES, *plain][: qa.test_runs]
        try:
            for number, (name, condition) in enumerate(runs, 1):
                book.begin(name)
                if book.look(replace(condition, order=(test,)).given(HASH_SEED, number), fresh=True) != "passes":
                    message = book.failure.message if book.failure else book.current.note
                    return f"it failed run {number} in the lab ({name}). {one_line(message)}"
        finally:
            book.end()
    return ""


def _name(flow: Flow) -> str:
    return f"test_{flow.id.strip().replace('-', '_')}"


def _keywords(values: dict[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in values.items()]


def _call(indent: str, function: str, parts: list[str]) -> list[str]:
    line = f"{indent}{function}({', '.join(parts)})"
    if len(line) <= 120:
        return [line]
    return [f"{indent}{function}(", *(f"{indent}    {part}," for part in parts), f"{indent})"]
