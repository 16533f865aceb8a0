"""`flakefix replay`."""

from datetime import datetime

import click

from flakefix_ci.cli.local import Project, WithTestCommand, suite_options
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.domain.trials import Condition
from flakefix_ci.lab.notebook import with_hash_seed
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.targets import resolve
from flakefix_ci.secrets import redact

_SECONDS = click.FloatRange(0, 60)


@click.command(cls=WithTestCommand)
@click.argument("test")
@click.option("--after", metavar="TEST", multiple=True, help="Run this test first, in the same process. Repeatable.")
@click.option("--load", metavar="TEST", multiple=True, help="Load this test's file without running it. Repeatable.")
@click.option("--load-all", is_flag=True, help="Load every test file.")
@click.option("--hash-seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="PYTHONHASHSEED.")
@click.option("--seed", type=int, help="Seed the global random generators before each test.")
@click.option("--shuffle", type=int, metavar="SEED", help="Let the runner shuffle the tests with this seed.")
@click.option("--latency", type=_SECONDS, default=0, metavar="SECONDS", help="By which a page's responses come late.")
@click.option("--clock", metavar="INSTANT", help="Start the clock here, as in 2024-02-29T12:00:00+00:00.")
@click.option("--timezone", metavar="ZONE", help="The local time zone, as in Asia/Kolkata.")
@click.option("--oversleep", type=_SECONDS, default=0, metavar="SECONDS", help="Added to every sleep.")
@click.option("--thread-lag", type=_SECONDS, default=0, metavar="SECONDS", help="By which background threads run late.")
@click.option("--cpu-load", is_flag=True, help="Share one core with busy processes.")
@click.option("--busy-port", type=click.IntRange(1, 65535), metavar="PORT", multiple=True, help="Hold this port.")
@click.option("--busy-path", metavar="PATH", multiple=True, help="Create this path first.")
@click.option("--repeat", type=click.IntRange(1), default=1, metavar="N", help="Run up to N times, until it fails.")
@suite_options
def replay(
    test: str,
    after: tuple[str, ...],
    load: tuple[str, ...],
    load_all: bool,
    hash_seed: int | None,
    seed: int | None,
    shuffle: int | None,
    latency: float,
    clock: str | None,
    timezone: str | None,
    oversleep: float,
    thread_lag: float,
    cpu_load: bool,
    busy_port: tuple[int, ...],
    busy_path: tuple[str, ...],
    repeat: int,
    suite_name: str | None,
    **flags: object,
) -> None:
    """Run TEST under a condition, in a copy of the working tree. Exits 1 if it fails and 0 if it passes."""
    try:
        clock = clock and datetime.fromisoformat(clock).astimezone().isoformat()
    except ValueError:
        raise UsageError(f"--clock {clock} is no instant. Write it as in 2024-02-29T12:00:00+00:00.") from None
    with Project.here(test, suite_name, flags).bench(None) as bench:
        *order, test = (resolve(name, bench.inventory) for name in (*after, test))
        imports = bench.every_file if load_all else tuple(resolve(name, bench.inventory) for name in load)
        condition = Condition(
            (*order, test),
            imports,
            hash_seed,
            seed,
            clock,
            timezone,
            oversleep,
            thread_lag,
            cpu_load,
            busy_port,
            busy_path,
            shuffle,
            latency,
        )
        if unable := sorted(condition.factors - bench.runner.factors):
            raise UsageError(f"This test runner cannot impose: {', '.join(unable)}. Leave that out.")
        for run in range(repeat):
            trial = bench.run(with_hash_seed(condition, run))
            if not trial.passed(test):
                break
    click.echo(printable(redact(trial.output), keep="\n\t"))
    if not (trial.passed(test) or trial.failed(test)):
        raise InfrastructureError(f"{test} did not run. The output above says why.")
    verdict = "passed" if trial.passed(test) else "failed"
    click.echo(printable(f"{test} {verdict} {describe(condition)}" + f" (run {run + 1})" * (repeat > 1) + "."))
    raise click.exceptions.Exit(int(verdict == "failed"))
