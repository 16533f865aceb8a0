"""The pause search and its proof, on real pytest."""

import subprocess
from unittest import mock

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Reproduction, Tally
from flakefix_ci.domain.interruptions import Interruption
from flakefix_ci.domain.patches import UNPATCHED
from flakefix_ci.kinds.timing import TIMING, explanation
from flakefix_ci.lab.notebook import Notebook
from flakefix_ci.repair.examiner import Examiner
from flakefix_ci.repair.mechanical import try_remedies
from flakefix_ci.repair.reproduction import reproduce
from tests.support.lab import PYTEST, open_lab
from tests.support.projects import flakefix, minimal_environment

PRINTER = """\
import asyncio
import threading

PAGES = []


def spool(name, done=None):
    def work():
        page = name.upper()
        PAGES.append(page)
        if done:
            done.set()

    threading.Thread(target=work, daemon=True).start()


class Tray:
    def __init__(self):
        self.sheets = 0
        self.lock = threading.Lock()

    def add(self):
        before = self.sheets
        self.sheets = before + 1


async def warm_up(seen):
    await asyncio.to_thread(seen.append, "warm")
"""
TESTS = """\
import asyncio
import subprocess
import sys
import threading
import time

import printer


def test_sleeps():
    printer.PAGES.clear()
    printer.spool("memo")
    time.sleep(0.15)
    assert printer.PAGES == ["MEMO"]


def test_waits():
    done = threading.Event()
    printer.spool("note", done)
    assert done.wait(5)
    assert printer.PAGES[-1] == "NOTE"


def test_counts():
    tray = printer.Tray()
    threads = [threading.Thread(target=tray.add) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert tray.sheets == 2


def test_task():
    async def scenario(seen):
        task = asyncio.create_task(printer.warm_up(seen))
        await asyncio.sleep(0.15)
        assert seen
        await task

    asyncio.run(scenario([]))


def test_child(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "driver.py", tmp_path / "ready"], env={}):
        time.sleep(0.6)
        assert (tmp_path / "ready").exists()
"""
FILES = {
    "printer.py": PRINTER,
    "driver.py": "import sys\n\nif __name__ == '__main__':\n    open(sys.argv[1], 'w').close()\n",
    "test_printer.py": TESTS,
}
SLOW_WORK = {
    "ink.py": """\
import threading, time
from concurrent.futures import ThreadPoolExecutor


def dry(page):
    time.sleep(0.4)
    page.append("dry")


def later(work):
    threading.Thread(target=work).start()


def briefly(work):
    future = ThreadPoolExecutor().submit(work)
    return future.result(0.01)
""",
    "test_ink.py": """\
import concurrent.futures, threading, time
import ink, pytest


def check_dry(page):
    assert page == ["dry"]


def test_dries():
    threading.Thread(target=ink.dry, args=(page := [],)).start()
    settle()
    check_dry(page)


def settle():
    time.sleep(0.6)


def test_called_back():
    def note():
        seen.append(1)

    seen = []
    ink.later(note)
    time.sleep(0.3)
    assert seen


def test_times_out():
    def work():
        time.sleep(0.2)

    with pytest.raises(concurrent.futures.TimeoutError):
        ink.briefly(work)
""",
}


@pytest.fixture
def lab(tmp_path):
    with open_lab(tmp_path, FILES, allowlist=("printer.py",)) as lab:
        yield lab


def places(found):
    return [str(each.before) for each in found.failing.edits]


def test_a_missing_wait_is_named_replayed_and_repaired(lab, monkeypatch):
    monkeypatch.chdir(lab.repository.root)
    job = lab.job("test_sleeps", message="assert [] == ['MEMO']")
    result = reproduce(job)
    found = result.diagnosis.reproduction
    assert (found.kind, places(found), found.timing.fault_in) == ("timing", ["printer.py:10"], "test")
    assert 0.1 < found.timing.slack < found.failing.delay + 0.001
    assert found.summary.endswith('`assert printer.PAGES == ["MEMO"]` at test_printer.py:14 without waiting for that.')
    assert "_ffx" not in found.failure.details
    passing, failing = ([step.place for step in run] for run in (found.timing.passing, found.timing.failing))
    assert passing.index("printer.py:10") < passing.index("test_printer.py:14")
    assert [step.place for step in found.timing.failing if step.paused] == ["printer.py:10"]
    assert "test_printer.py:14" in failing
    env = minimal_environment(lab.repository.root)
    assert subprocess.run(found.replay, shell=True, env=env, capture_output=True).returncode == 1

    examiner = Examiner(job, result)
    # The text of this one is no mere sleep, and it outlasts the known pause. Only a fresh search can tell.
    disguised = lab.edit("test_printer.py", "time.sleep(0.15)", "subprocess.run(['sleep', '1'])")
    assert examiner.examine(disguised).objections[0].name == "unseen conditions"
    fix = try_remedies(job, result.diagnosis, examiner)[-1]
    assert (fix.proof.grade, fix.draft) == ("forced", False)
    assert b"    while not printer.PAGES and time.monotonic() < deadline:\n" in fix.patch.edits[0].after
    assert b"    time.sleep(0.15)\n    assert printer" not in fix.patch.edits[0].after


def test_a_lost_update_is_the_products_and_only_the_right_lock_cures_it(lab):
    job = lab.job("test_counts")
    result = reproduce(job)
    found = result.diagnosis.reproduction
    assert (places(found), found.timing.fault_in) == (["printer.py:24"], "product")
    examiner = Examiner(job, result)
    write = "self.sheets = before + 1"
    useless = lab.edit("printer.py", write, f"with self.lock:\n            {write}")
    assert examiner.examine(useless).objections[0].name == "reproducing condition"
    [fix] = try_remedies(job, result.diagnosis, examiner)
    assert ([each.path for each in fix.patch.edits], fix.proof.grade, fix.draft) == (["printer.py"], "forced", True)


@pytest.mark.parametrize(("test", "place"), [("test_task", "printer.py:28"), ("test_child", "driver.py:4")])
def test_a_task_and_a_child_without_our_variables_can_be_late(lab, test, place):
    assert places(reproduce(lab.job(test)).diagnosis.reproduction) == [place]


def explanation_of(folder, test, path, text, seconds):
    """What the lab makes of one given pause."""
    with open_lab(folder, SLOW_WORK) as lab:
        job = lab.job(test)
        statements = lab.bench.hooks.around(job.failure.test, UNPATCHED).statements
        pause = Interruption(next(x for x in statements if (x.path, x.text) == (path, text)), seconds)
        failing = Condition((job.failure.test,), edits=(pause,))
        failure = lab.bench.run(failing, fresh=False).of(job.failure.test)
        found = Reproduction(job.failure.test, TIMING, failing, None, failure, Tally(1, 1))
        with mock.patch.object(explanation, "_BISECTIONS", 0):  # the least pause takes most of the time
            return explanation.explained(Notebook(lab.bench, job.failure, job.journal), found, None).timing


def test_work_that_is_still_under_way_after_the_pause_is_no_race_in_the_product(tmp_path):
    timing = explanation_of(tmp_path, "test_dries", "ink.py", "time.sleep(0.4)", 0.3)
    assert (timing.pattern, timing.check.line, timing.caller.line) == ("early check", 6, 12)


def test_a_timeout_that_the_tests_own_slow_work_beats_is_the_tests_fault(tmp_path):
    timing = explanation_of(tmp_path, "test_times_out", "ink.py", "return future.result(0.01)", 0.3)
    assert (timing.pattern, timing.fault_in) == ("hurry", "test")


def test_a_late_callback_is_traced_to_the_product_code_that_calls_it(tmp_path):
    assert explanation_of(tmp_path, "test_called_back", "test_ink.py", "seen.append(1)", 0.6).worker.path == "ink.py"


def test_a_generous_deadline_is_no_finding(tmp_path):
    with open_lab(tmp_path, FILES, budget=12) as lab:
        result = reproduce(lab.job("test_waits"))
    assert result.outcome == "not-reproduced"
    assert any(each.name == "a pause before one statement" and each.tally.runs for each in result.experiments)


@pytest.mark.parametrize(("pause", "said"), [("printer.py:3:0.1", "No statement"), ("printer.py", "is not PATH")])
def test_a_pause_that_names_no_statement_is_refused(lab, pause, said):
    done = flakefix(lab.repository.root, "replay", "test_waits", "--pause", pause, "--", *PYTEST)
    assert done.returncode == 2
    assert said in done.stderr
