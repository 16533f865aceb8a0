"""`flakefix hunt`."""

import json
from dataclasses import replace
from typing import Any

import click

from flakefix_ci.cli.finds import say
from flakefix_ci.cli.local import Project, WithTestCommand, suite_options
from flakefix_ci.domain.findings import Reproduction
from flakefix_ci.domain.text import printable
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.replay import replay_command
from flakefix_ci.nightly import hunt as hunting
from flakefix_ci.nightly.summary import Document, hunted
from flakefix_ci.report.terminal import Progress
from flakefix_ci.secrets import redact, redact_data
from flakefix_ci.workspace import Repository

_LONGEST_REPLAY = 10


@click.command(cls=WithTestCommand)
@click.option(
    "--since", metavar="REF", help="Start with the tests that differ from this commit, and fail only for them."
)
@click.option("--budget", metavar="TIME", help="The time for the hunt, such as 90s or 10m.")
@click.option("--salt", type=int, default=0, metavar="N", help="Another number gives other orders and seeds.")
@suite_options
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON document.")
def hunt(since: str | None, salt: int, suite_name: str | None, wants_json: bool, **flags: Any) -> None:
    """Look for flaky tests before they fail: in other orders, run twice, alone, and under other seeds.

    Trials run in a copy of the working tree. Exits 1 if there was no time for any trial, or if a flaky test was found;
    with --since, only if it or its polluter is in a changed file.
    """
    project = Project.here(None, suite_name, flags)
    base = project.repository.resolve(since) if since else None
    with Progress(), project.bench(None) as bench:
        first = _changed(bench, project.repository, base) if base else []

        def replay(find: Reproduction) -> str:
            short = 0 < len(find.failing.order) <= _LONGEST_REPLAY
            return replay_command(bench, replace(find, minimal=False)) if short else ""

        catch = hunting.hunt(bench, first, salt, say)
        found = hunted(catch, replay, lambda find: not {find.test, *find.culprits}.isdisjoint(first))
    click.echo(
        json.dumps(redact_data(found), indent=2) if wants_json else redact(_as_text(found, compared=bool(since)))
    )
    if not catch.trials or any(each["changed"] or not since for each in found["finds"]):
        raise click.exceptions.Exit(1)


def _changed(bench: Bench, repository: Repository, base: str) -> list[str]:
    """The tests of changed files, new ones first."""
    before = {file: repository.read(base, file) or b"" for file in bench.inventory.files}
    # A checkout may have other line endings than git stores.
    files = {file for file, old in before.items() if old.splitlines() != (bench.read(file) or b"").splitlines()}
    cases = [case for case in bench.inventory.cases if case.file in files]
    return [case.id for case in sorted(cases, key=lambda case: "".join(case.names[-1:]).encode() in before[case.file])]


def _as_text(found: Document, *, compared: bool) -> str:
    lines = []
    for each in sorted(found["finds"], key=lambda each: not each["changed"]):
        whose = (", changed" if each["changed"] else ", not changed") * compared
        lines += [f"{each['test']} ({each['kind']}{whose})", f"  {each['summary']}"]
        lines += [*([f"  {each['replay']}"] if each["replay"] else []), ""]
    ending = "" if found["complete"] else " The budget ended the hunt; raise --budget to go further."
    lines.append(
        f"{len(found['finds'])} of {found['tests']} tests flipped, in {sum(found['trials'].values())} trials.{ending}"
    )
    if found["finds"]:
        lines.append("To fix them, run the same command with `fix --all` in place of `hunt`.")
    if found["unconfirmed"]:
        lines.append(f"Suspects that were not confirmed: {', '.join(found['unconfirmed'][:10])}.")
    lines += [*found["notes"], *(["`flakefix fix TEST` repairs one."] if found["finds"] else [])]
    return "\n".join(map(printable, lines))
