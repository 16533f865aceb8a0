"""The order of experiments: cheap before costly, and what the test was seen to use before the rest."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.lab.kind import Clues, Kind
from flakefix_ci.lab.orders import after_all
from flakefix_ci.lab.sweep import Sweep, Turn


def plan(kinds: Sequence[Kind], clues: Clues) -> list[Sweep]:
    if not clues.passes_alone:
        sweeps = [sweep for kind in kinds for sweep in kind.to_pass(clues)]
        sweeps.append(_repetition(clues, 10, Turn.COSTLY))
    elif clues.base.order == (OUTSIDE,):  # it runs no code itself, so each condition goes on the whole suite
        whole = replace(clues, base=after_all(clues.bench, clues.base))
        sweeps = [Sweep("the whole suite", "order", itertools.repeat(whole.base, 2), Turn.RECORDED, share=0.2)]
        sweeps += (each for each in _to_fail(kinds, whole) if each.needs != "twice" and each.turn != Turn.RECORDED)
    else:
        sweeps = _to_fail(kinds, clues)
    return sorted(sweeps, key=lambda each: each.turn)


def _to_fail(kinds: Sequence[Kind], clues: Clues) -> list[Sweep]:
    sweeps = [sweep for kind in kinds for sweep in kind.to_fail(clues)]
    return [*sweeps, _repetition(clues, 20, Turn.UNLIKELY), _repetition(clues, 300, Turn.COSTLY)]


def _repetition(clues: Clues, times: int, turn: Turn) -> Sweep:
    # A fork repeats the global generators' draws, but those have had their sweep; all other chance remains.
    return Sweep("plain repetition", "", itertools.repeat(clues.base, times), turn)
