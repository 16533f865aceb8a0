"""Runs the installed `flakefix fix` on one case, as a user would, and checks what it claims."""

import json
import re
import shlex
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.real_flakes import BenchmarkError, judge
from benchmarks.real_flakes.cases import Case
from benchmarks.real_flakes.layout import Project, git

FLAKEFIX = Path(sysconfig.get_path("scripts")) / "flakefix"
FIX_SECONDS = 1800


@dataclass(frozen=True)
class Measurement:
    id: str
    set: str
    expected: str
    outcome: str
    """The product's own word, or `no-result` if it gave none, or `not-run` if the case could not be laid out."""
    found: str | None = None
    draft: bool = False
    accepted: bool | None = None
    """The judge's view of the branch. None if nothing was offered."""
    replay_fails: bool | None = None
    checkout_intact: bool = True
    seconds: float = 0.0
    """Of `flakefix fix` alone."""
    note: str = ""
    team: str = ""
    """`full` or `lone`, if agents did the work."""
    cost_usd: float = 0.0
    added_lines: int = 0

    @property
    def fixed(self) -> bool:
        return self.outcome == "verified" and self.accepted is True

    @property
    def refused(self) -> bool:
        return self.outcome == "verified" and not self.accepted


def measure(
    case: Case,
    project: Project,
    *,
    flags: Sequence[str] = ("--no-agents",),
    variables: Mapping[str, str] | None = None,
    online: bool = False,
    timeout: float = FIX_SECONDS,
    program: Path = FLAKEFIX,
) -> Measurement:
    """Leaves command.txt, result.json and progress.txt in the project's folder, with fix.diff and replay.txt if any."""
    command = [str(program), "fix", case.test, *flags, "--json", "--", *project.command]
    (project.folder / "command.txt").write_text(shlex.join(command) + "\n")
    run = project.run(command, timeout=timeout, variables=variables, online=online)
    (project.folder / "result.json").write_text(run.stdout)
    (project.folder / "progress.txt").write_text(run.stderr)
    row = Measurement(
        case.id, case.set, case.kind, "no-result", checkout_intact=_intact(project), seconds=round(run.seconds, 1)
    )
    try:
        result = json.loads(run.stdout)
        row = replace(row, outcome=result["outcome"], draft=bool(result.get("draft")), cost_usd=result["cost_usd"])
    except (ValueError, KeyError, TypeError):
        ending = "out of time" if run.status is None else f"exit status {run.status}"
        return replace(row, note=" ".join([f"{ending}:", *run.stderr.strip().splitlines()[-1:]]))
    if result.get("branch") or row.outcome == "verified":
        objection = _objection(case, project, result.get("branch"))
        added = re.findall(r"^\+(?!\+\+ )", result["attempts"][-1]["diff"] if result["attempts"] else "", re.MULTILINE)
        row = replace(row, accepted=objection is None, note=objection or "", added_lines=len(added))
    if reproduction := result.get("reproduction"):
        # Last, since the replay runs in the repository itself and may leave files there.
        row = replace(
            row, found=reproduction["kind"], replay_fails=_replay_fails(case, project, reproduction["replay"])
        )
    return row


def _intact(project: Project) -> bool:
    status = git(project.repository, "status", "--porcelain=v2", "--branch").splitlines()
    return status == [f"# branch.oid {project.base}", "# branch.head main"]


def _objection(case: Case, project: Project, branch: str | None) -> str | None:
    if not branch:
        return "names no branch"
    try:
        (project.folder / "fix.diff").write_text(git(project.repository, "diff", project.base, branch, "--"))
    except BenchmarkError:
        return f"names the branch {branch}, which does not exist"
    return judge.objection(case, project, branch)


def _replay_fails(case: Case, project: Project, replay: str) -> bool:
    path = f"{project.path}:{FLAKEFIX.parent}"
    run = project.run(["sh", "-c", replay], timeout=judge.RUN_SECONDS, variables={"PATH": path})
    output = run.stdout + run.stderr
    (project.folder / "replay.txt").write_text(f"$ {replay}\n{output}\nexit status {run.status}\n")
    # A command that cannot even start exits with an error too, so some line must say that this very test failed.
    name = case.test.partition("[")[0].rpartition("::")[2]
    reports = (line.replace(name, "") for line in output.splitlines() if name in line)
    return run.status == 1 and any(re.search(r"(?i:fail)|ERROR|___", line) for line in reports)
