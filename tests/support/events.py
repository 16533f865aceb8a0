"""Journal events as runs write them, for tests of the views that read a journal."""

import shlex
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Attempt, Check, Diagnosis, Proof, Reproduction, Result, Step, Tally, Timing
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.trials import Execution, Signature
from flakefix_ci.report.document import document
from tests.support.conditions import CAUSES

PROOF = Proof("forced", Tally(5, 5), Tally(0, 5), Tally(0, 12), greens=3)


def diff(line):
    header = "diff --git a/tests/test_cart.py b/tests/test_cart.py\n--- a/tests/test_cart.py\n+++ b/tests/test_cart.py"
    return f"{header}\n@@ -1 +1 @@\n-old\n+{line}\n"


def trials(journal, count, verdict="passes", experiment="alone"):
    for number in range(count):
        journal.emit("trial", experiment=experiment, condition=f"with seed {number}", verdict=verdict)


def start_agent(journal, number, role, focus):
    journal.emit("agent-started", agent=number, role=role, focus=focus, model="a-model")


def use_tool(journal, number, role, focus, subject):
    journal.emit("agent-tool", agent=number, role=role, focus=focus, tool="Read", subject=subject, refused=False)


def finish_agent(journal, number, role, focus, cause, cost, total):
    ending = {"status": "answered", "answer": {"cause": cause}, "detail": "", "cost_usd": cost, "total_usd": total}
    journal.emit("agent-finished", agent=number, role=role, focus=focus, **ending)


def finish(journal, result):
    found = document(result, run_dir=journal.run_dir, commit="0" * 40, seconds=1, diff=lambda _: "")
    journal.emit("result", result=found)


def race(test, statement='assert outbox.sent == ["buyer@example.com"]', file="tests/test_receipts.py"):
    """The diagnosis of the example shop's race, as one run recorded it."""
    late = ("thread 1", "shop/receipts.py:16", "self.sent.append(address.lower())")
    sleep, check = ("test", f"{file}:9", "time.sleep(0.02)"), ("test", f"{file}:10", statement)
    passing = (Step(1.9, *late), Step(13.9, *sleep), Step(34.4, *check))
    failing = (Step(9.5, *late, paused=True), Step(10.1, *sleep), Step(30.5, *check), Step(260, *late[:2], "(goes on)"))
    failure = Execution(test, "failed", signature=Signature("AssertionError", file=file), line=10)
    summary = f"Fails if shop/receipts.py:16 runs 28 ms late: the test gets to `{statement}` without waiting for that."
    timing = Timing(0.028, "early check", None, passing, failing)
    replay = shlex.join(["flakefix", "replay", test, "--pause", "shop/receipts.py:16:0.25"])
    found = Reproduction(test, CAUSES["timing"], Condition(), None, failure, Tally(5, 5), timing=timing)
    return Diagnosis(replace(found, summary=summary, replay=replay))


def whole_run(journal, text):
    """Every kind of event, with `text` wherever a test, a log or a model has a say."""
    journal.emit("start", test=f"{text}::{text}", commit="0" * 40)
    journal.emit("phase", name=text)
    journal.emit("trial", experiment=text, condition=text, verdict="fails")
    journal.emit("experiment", name=text, tally=Tally(1, 1), note=text)
    journal.emit("reproduced", kind="victim", summary=text, replay=text)
    journal.emit("diagnosed", state=[text], writers=[text])
    journal.emit("dropped", title=text, author=text)
    start_agent(journal, 1, "investigator", text)
    use_tool(journal, 1, "investigator", text, text)
    finish_agent(journal, 1, "investigator", text, text, 0.5, 0.5)
    journal.emit("hypothesis", cycle=0, focus=text, cause=text, verdict=text, chosen=True)
    journal.emit("diff", step=text, title=text, diff=diff(text), **{"try": 1})
    journal.emit("review", status="failed", detail=text)
    journal.emit("cycle-failed", number=1, why=text)
    journal.emit(text, **{text: text})
    for proof, objections in ((None, [Check(text, "failed", text)]), (PROOF, [])):
        journal.emit("patch", title=text, author=text, diff=diff(text))
        journal.emit("check", name=text, status="passed", detail=text)
        journal.emit("verdict", title=text, proof=proof, objections=objections)
    failure = Execution(text, "failed", message=text, details=text)
    found = Reproduction(text, CAUSES["victim"], Condition(), None, failure, Tally(5, 5), summary=text, replay=text)
    found = replace(found, timing=Timing(0.1, failing=(Step(0, text, text, text, paused=True),)))
    journal.emit("excerpts", lines={text: [(1, text)]})
    attempt = Attempt(Patch(title=text, reason=text), (), PROOF, cautions=(text,))
    finish(journal, Result("verified", f"{text}.", text, Diagnosis(found), attempts=(attempt,), branch=text))
