"""`flakefix replay`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import click

from flakefix_ci.cli.local import Project, WithTestCommand, suite_options
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.kinds import KINDS
from flakefix_ci.lab.notebook import with_hash_seed
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.targets import resolve
from flakefix_ci.secrets import redact

_FACTORS = sorted((factor for kind in KINDS for factor in kind.factors), key=lambda each: each.rank)
F = TypeVar("F", bound=Callable[..., Any])


def _factor_options(command: F) -> F:
    for factor in reversed(_FACTORS):
        option = factor.option
        values: dict[str, Any] = {"type": option.parse, "multiple": factor.neutral == (), "metavar": option.metavar}
        if option.bounds:
            values["type"] = (click.IntRange if option.parse is int else click.FloatRange)(*option.bounds)
        if factor.neutral is False:
            values = {"is_flag": True}
        command = click.option(option.flag, factor.name, help=option.help, **values)(command)
    return command


@click.command(cls=WithTestCommand)
@click.argument("test")
@click.option("--after", metavar="TEST", multiple=True, help="Run this test first, in the same process. Repeatable.")
@click.option("--load", metavar="TEST", multiple=True, help="Load this test's file without running it. Repeatable.")
@click.option("--load-all", is_flag=True, help="Load every test file.")
@_factor_options
@click.option("--repeat", type=click.IntRange(1), default=1, metavar="N", help="Run up to N times, until it fails.")
@suite_options
def replay(
    test: str,
    after: tuple[str, ...],
    load: tuple[str, ...],
    load_all: bool,
    repeat: int,
    suite_name: str | None,
    **flags: object,
) -> None:
    """Run TEST under a condition, in a copy of the working tree. Exits 1 if it fails and 0 if it passes."""
    condition = Condition()
    for factor in _FACTORS:
        if (value := flags.pop(factor.name)) is not None:
            condition = condition.given(factor, value)
    with Project.here(test, suite_name, flags).bench(None) as bench:
        *order, test = (resolve(name, bench.inventory) for name in (*after, test))
        imports = bench.every_file if load_all else tuple(resolve(name, bench.inventory) for name in load)
        condition = replace(condition, order=(*order, test), imports=imports)
        if unable := sorted(condition.needs - bench.runner.abilities):
            raise UsageError(f"This test runner cannot impose: {', '.join(unable)}. Leave that out.")
        for run in range(repeat):
            trial = bench.run(with_hash_seed(condition, run))
            if not trial.passed(test):
                break
    click.echo(printable(redact(trial.output), keep="\n\t"))
    if not (trial.passed(test) or trial.failed(test)):
        raise InfrastructureError(f"{test} did not run. The output above says why.")
    verdict = "passed" if trial.passed(test) else "failed"
    click.echo(printable(f"{test} {verdict} {describe(condition)}" + (f" (run {run + 1})" if repeat > 1 else "") + "."))
    raise click.exceptions.Exit(int(verdict == "failed"))
