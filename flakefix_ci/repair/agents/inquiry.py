"""Investigate, cross-check, select."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from flakefix_ci.agents import Answer, Task, quoted
from flakefix_ci.agents.gate import is_hidden
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Hypothesis, Reproduction
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.kinds import kind_of
from flakefix_ci.repair.agents.experiments import experiment_tools
from flakefix_ci.repair.agents.investigation import Investigation
from flakefix_ci.repair.agents.predictions import Predictions

LENSES = ("isolation", "infrastructure", "timing")
_LENS_OF_CATEGORY = {"leaked-state": "isolation", "missing-setup": "isolation", "race": "timing"}
_LENS_OF_NATURE = {"leak": "isolation", "borrowed": "isolation", "race": "timing"}
_STANDING = {"confirmed": 3, "holds": 2, "unchecked": 1, "doubtful": 0}


@dataclass
class Lead:
    """A hypothesis while it is being checked."""

    hypothesis: Hypothesis
    category: str
    files: tuple[str, ...]
    """Those that its plan changes."""
    trigger: dict[str, Any]
    sound: bool = True
    """Whether its sketch, if it has one, applies and parses."""

    def remark(self, text: str, **changes: Any) -> None:
        self.hypothesis = replace(self.hypothesis, remarks=(*self.hypothesis.remarks, text), **changes)

    @property
    def lens(self) -> str:
        """That of its cause. An investigator may well see a cause through another's lens."""
        if self.category == "other":
            return self.hypothesis.focus
        return _LENS_OF_CATEGORY.get(self.category, "infrastructure")

    @property
    def alive(self) -> bool:
        return self.hypothesis.verdict != "refuted"

    @property
    def rank(self) -> tuple[object, ...]:
        found = self.hypothesis
        return _STANDING[found.verdict], self.sound, bool(found.diff), found.confidence, found.focus == self.lens

    def quoted(self, label: str) -> str:
        found = self.hypothesis
        lines = [
            f"Cause ({self.category}): {found.cause}",
            f"Where: {', '.join(found.places)}",
            *(f"Step {number}: {step}" for number, step in enumerate(found.steps, 1)),
            f"Confidence: {found.confidence:g}. Standing: {found.verdict}.",
            *found.remarks,
            f"Untested sketch:\n{found.diff}" if found.diff else "",
        ]
        return quoted(label, "\n".join(lines))


def _lens_of(known: Reproduction) -> str:
    return _LENS_OF_NATURE.get(known.cause.nature, "infrastructure")


def labs_own(case: Investigation, known: Reproduction) -> Lead:
    """The lab's account of the cause, for a fixer to start from."""
    step = f"Remove the cause that the lab has shown. {kind_of(known.cause).advice(known)}".strip()
    places = tuple(str(each.before) for each in known.failing.edits)
    return Lead(
        Hypothesis(case.cycle, _lens_of(known), known.summary, places, (step,), 1, "confirmed"), "other", (), {}
    )


def investigate(case: Investigation, predictions: Predictions, known: Reproduction | None) -> list[Lead]:
    """One investigator for a known cause. Otherwise one for each lens, until a prediction comes true."""
    case.job.phase("investigate")
    lenses = (_lens_of(known),) if known else LENSES
    order = (
        "The lab has shown the cause. Find the lines behind it, and plan the change." if known else "Find the cause."
    )
    task = Task("investigator", case.briefing(order), case.pool.settings.investigator, shared=case.dossier)
    leads: dict[int, Lead] = {}

    def settles(index: int, answer: Answer) -> bool:
        if not (answer.value and answer.value["steps"]):
            return False
        lead = leads[index] = _lead(case, lenses[index], answer.value)
        if lead.alive and not known:
            tried, case.result = predictions.put_to_test(lead.trigger, lenses[index], case.result)
            lead.remark(tried.remark, **({"verdict": "confirmed"} if tried.confirmed else {}))
        return lead.hypothesis.verdict == "confirmed"

    tasks = (
        replace(task, focus=lens, lenses=(f"lens-{lens}",), cwd=case.checkout.root, tools=experiment_tools(case))
        for lens in lenses
    )
    case.ask(*tasks, settles=settles)
    return [leads[index] for index in sorted(leads)]


def _lead(case: Investigation, lens: str, value: dict[str, Any]) -> Lead:
    """The answer, with what code can check of it."""
    checkout = case.checkout

    def path(given: str) -> str:
        return posixpath.normpath(given.strip().removeprefix(f"{checkout.root}/"))

    places = [(path(each["file"]), int(each["line"])) for each in value["places"]]
    sketch = [{**each, "file": path(each["file"])} for each in value.get("sketch", ())]
    files = tuple(dict.fromkeys(path(each) for step in value["steps"] for each in step["files"]))
    steps = tuple(f"{step['change']} ({', '.join(map(path, step['files']))})" for step in value["steps"])
    cited = tuple(f"{file}:{line}" for file, line in places)
    hypothesis = Hypothesis(case.cycle, lens, value["cause"], cited, steps, value["confidence"])
    lead = Lead(hypothesis, value["category"], files, value["trigger"])

    must_exist = [
        *(file for file, _ in places),
        *(each["file"] for each in sketch if each["old"]),
        *(file for file in files if file not in map(path, value.get("new_files", ()))),
    ]
    if invented := sorted(set(must_exist) - checkout.files):
        lead.remark(f"It names files that do not exist: {', '.join(invented)}.", verdict="refuted")
    elif not places:
        lead.remark("It names no line of the code.", verdict="refuted")
    else:
        for file, line in places:
            if line > checkout.text(file).count("\n") + 1:
                lead.sound = False
                lead.remark(f"{file} has no line {line}.")
        if sketch:
            _check_sketch(case, lead, sketch)
    return lead


def _check_sketch(case: Investigation, lead: Lead, sketch: Sequence[dict[str, str]]) -> None:
    contents: dict[str, bytes] = {}
    try:
        for change in sketch:
            if is_hidden(file := change["file"]):  # the diff would show what it holds
                raise UsageError(f"{file} is closed to agents")
            content = contents.get(file, case.checkout.read(file) or b"")
            end = b"\r\n" if b"\r\n" in content else b"\n"
            old, new = (end.join(change[key].encode(errors="replace").split(b"\n")) for key in ("old", "new"))
            if old and content.count(old) != 1:
                raise UsageError(f"the text to replace is in {file} {content.count(old)} times")
            contents[file] = content.replace(old, new) if old else content + new
        patch = Patch(tuple(Edit(file, case.checkout.read(file), content) for file, content in contents.items()))
        diff = case.diff(patch)
    except UsageError as error:
        lead.sound = False
        lead.remark(f"Its sketch does not apply: {error}.")
        return
    lead.hypothesis = replace(lead.hypothesis, diff=diff)
    for check in case.inspect(patch):
        if check.status == "failed" and check.name != "paths":
            lead.sound = False
            lead.remark(f"Its sketch fails the `{check.name}` guard: {check.detail}")


def cross_check(case: Investigation, leads: Sequence[Lead]) -> None:
    """By argument, where no experiment has decided."""
    alive = [lead for lead in leads if lead.alive]
    if not alive or any(lead.hypothesis.verdict == "confirmed" for lead in alive):
        return
    case.job.phase("cross-check")
    task = Task("verifier", "", case.pool.settings.verifier, cwd=case.checkout.root, shared=case.dossier)
    tasks = []
    for lead in alive:
        focus, rival = lead.hypothesis.focus, LENSES[LENSES.index(lead.lens) - 1]
        text = case.briefing("# The hypothesis to check", lead.quoted(f"by the {focus} investigator"))
        tasks.append(replace(task, text=text, focus=focus, lenses=(f"lens-{rival}",), tools=experiment_tools(case)))
    for lead, answer in zip(alive, case.ask(*tasks), strict=True):
        if value := answer.value:
            lead.remark(f"Its verifier: {value['reason']}", verdict=value["verdict"], confidence=value["confidence"])


def select(case: Investigation, leads: Sequence[Lead]) -> Lead | None:
    alive = sorted((lead for lead in leads if lead.alive), key=lambda lead: lead.rank, reverse=True)
    if not alive:
        return None
    case.job.phase("select")
    alive = [lead for lead in alive if lead.hypothesis.verdict == "confirmed"] or alive
    chosen, how, reason = alive[0], "survivor" if len(alive) == 1 else "consensus", ""
    if len({(lead.category, frozenset(lead.files)) for lead in alive}) > 1:
        listed = (lead.quoted(f"hypothesis {number}") for number, lead in enumerate(alive, 1))
        text = case.briefing("# The hypotheses", *listed)
        [answer] = case.ask(Task("selector", text, case.pool.settings.selector, shared=case.dossier))
        how = "rank"
        if answer.value and answer.value["choice"] <= len(alive):
            chosen, how, reason = alive[int(answer.value["choice"]) - 1], "selector", answer.value["reason"]
    chosen.hypothesis = replace(chosen.hypothesis, chosen=True)
    case.job.journal.emit("selected", cycle=case.cycle, focus=chosen.hypothesis.focus, how=how, reason=reason)
    return chosen
