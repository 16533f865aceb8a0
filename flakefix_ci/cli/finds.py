"""A hunt's finds, as failures for `fix`."""

import json
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from flakefix_ci.domain.errors import UnknownTest, UsageError
from flakefix_ci.domain.factors import HASH_SEED, SEED, SHUFFLE
from flakefix_ci.domain.findings import Failure, Reproduction, Result
from flakefix_ci.domain.text import many, printable
from flakefix_ci.lab.bench import Bench
from flakefix_ci.secrets import redact

_LARGEST_FILE = 50_000_000


class Find(msgspec.Struct):
    test: str
    culprits: tuple[str, ...] = ()


class _Hunt(msgspec.Struct):
    finds: list[Find]


def say(text: str) -> None:
    click.echo(printable(redact(text)), err=True)


def hunted_failures(bench: Bench) -> tuple[list[Failure], Result]:
    from flakefix_ci.nightly.hunt import hunt  # a plain `fix` starts faster without it

    catch = hunt(bench, say=say)
    trials = sum(catch.trials.values())
    summary = f"{len(catch.finds)} of {catch.tests} tests flipped, in {many(trials, 'trial')}."
    notes = (*catch.notes, *([] if catch.complete else ["The budget ended the hunt. Raise `budget` to go further."]))
    for line in (summary, *notes) if catch.finds else ():
        say(line)
    finds = sorted(catch.finds, key=lambda each: each.culprits)
    return list(map(_failure, finds)), Result("nothing-to-do" if trials else "not-reproduced", summary, notes=notes)


def _failure(find: Reproduction) -> Failure:
    failing = find.failing
    seed = failing[SHUFFLE] if failing.sets(SHUFFLE) else failing[SEED]
    return Failure(find.test, order=failing.order[:-1], seed=seed, hash_seed=failing[HASH_SEED])


def read_finds(path: Path) -> list[Find]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is larger than 50 MB")
        return msgspec.convert(json.loads(path.read_bytes()), _Hunt).finds
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Give what `flakefix hunt --json` printed.") from error


def listed_failures(finds: Sequence[Find], bench: Bench) -> tuple[list[Failure], Result]:
    known = bench.inventory.by_id
    if unknown := next((each.test for each in finds if each.test not in known), None):
        raise UnknownTest(f"The command collects no test {unknown}. Give the command that the hunt had, or hunt again.")
    ordered = sorted(finds, key=lambda each: each.culprits)
    found = [Failure(each.test, order=tuple(filter(known.__contains__, each.culprits))) for each in ordered]
    return found, Result("nothing-to-do", "The hunt found no flaky test.")
