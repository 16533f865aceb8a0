"""Pins the random seed or the time zone. Either may hide a bug, so the proof marks such a patch as a draft."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.python.edits import wrapping
from flakefix_ci.languages.python.edits.restore import short_name
from flakefix_ci.languages.python.edits.source import Draft, Source, attempt
from flakefix_ci.languages.python.edits.undoing import Undoing


def pin_seed(context: Context, seeds: Sequence[int]) -> Iterator[Patch]:
    files_own = map(int, re.findall(rb"\.seed\((\d{1,18})\)", context.read(context.target.file) or b"")[:1])
    seeds = list(dict.fromkeys((*files_own, *seeds)))
    for place in ("test", "fixture", "file"):
        for seed in seeds:
            yield from attempt(partial(_seeded, context, seed, place))


def _generators(context: Context, source: Source) -> list[str]:
    names = context.reproduction.uses.generators or ("random",)
    return [f"{source.module_name('numpy')}.random" if "numpy" in name else source.module_name(name) for name in names]


def _seeded(context: Context, seed: int, place: str) -> Patch:
    draft, target = Draft(context.read), context.target
    source = draft[target.file]
    generators = _generators(context, source)
    lines = tuple(f"{generator}.seed({seed})" for generator in generators)
    statements = source.parse("".join(f"{line}\n" for line in lines))
    if place == "test":
        source.prepend(target.names, statements)
    elif place == "fixture":  # for numbers drawn in set-up, and so that later tests keep their own
        undoings = []
        for index, (generator, line) in enumerate(zip(generators, lines, strict=True)):
            get, put = ("get_state", "set_state") if generator.endswith(".random") else ("getstate", "setstate")
            saved = f"saved_state_{index}" if index else "saved_state"
            undoings.append(Undoing((f"{saved} = {generator}.{get}()", line), (f"{generator}.{put}({saved})",)))
        wrap = wrapping.around_group if target.unittest else wrapping.around_tests
        wrap(source, [target], "seeded", undoings)
    else:
        source.after_imports(statements)
    reason = f"{short_name(target)} passes or fails with the random numbers that it draws."
    return draft.patch("pin-seed", f"Seed the random numbers of {short_name(target)}", reason)


def pin_zone(context: Context, zone: str) -> Iterator[Patch]:
    def write() -> Patch:
        draft, target = Draft(context.read), context.target
        source = draft[target.file]
        tzset = f"{source.module_name('time')}.tzset"
        why = f"{short_name(target)} passes or fails with the local time zone, so it runs in {zone}."
        if target.unittest:
            patcher = (
                f"{source.module_name('unittest.mock')}.patch.dict({source.module_name('os')}.environ, TZ={zone!r})"
            )
            lines = (
                f"zone = {patcher}",
                "zone.start()",
                f"{tzset}()",
                f"self.addCleanup({tzset})",
                "self.addCleanup(zone.stop)",
            )
            source.prepend(target.names, source.parse("\n".join(lines) + "\n"))
        else:
            save, restore = (f"monkeypatch.setenv('TZ', {zone!r})", f"{tzset}()"), ("monkeypatch.undo()", f"{tzset}()")
            wrapping.around_tests(source, [target], "fixed_time_zone", [Undoing(save, restore, fixture="monkeypatch")])
        return draft.patch("pin-zone", f"Pin the time zone of {short_name(target)}", why)

    return attempt(write)
