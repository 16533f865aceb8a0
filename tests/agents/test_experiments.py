"""The experiment tool, through the real SDK, on a race in product code."""

from tests.agents.race import FILE, NOTHING, done, hypothesis
from tests.support.messages import call

MAIL = """\
import threading


class Outbox:
    def __init__(self):
        self.sent = 0
        self.lock = threading.Lock()

    def send(self):
        count = self.sent
        self.sent = count + 1
"""
TESTS = """\
import threading

import mail


def test_delivery():
    outbox = mail.Outbox()
    workers = [threading.Thread(target=outbox.send) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert outbox.sent == 2, "assert [] == ['HI']"
"""
RACY = "        count = self.sent\n        self.sent = count + 1\n"
USELESS = "        count = self.sent\n        with self.lock:\n            self.sent = 1 + count\n"
RIGHT = "        with self.lock:\n            count = self.sent\n            self.sent = count + 1\n"
PAUSE = {"file": "mail.py", "line": 11, "seconds": 3}


def logs(expression, line=11):
    return call("experiment", log=[{"file": "mail.py", "line": line, "expression": expression}])


def test_an_investigator_finds_a_race_and_a_useless_lock_comes_back_to_the_fixer_alone(model, run):
    model.always("investigator", NOTHING)
    model.script(
        "investigator/timing",
        call("experiment"),
        call(
            "experiment",
            pauses=[PAUSE | {"seconds": 0.3}],
            log=[{"file": "mail.py", "line": 11, "expression": "count"}],
        ),
        logs("open('.env').read()") + logs("self.api_key.upper()") + logs("count", line=8),
        logs("missing"),
        call("experiment"),
        hypothesis("mail.py", steps=["Take the lock."], trigger={"pauses": [PAUSE]}),
    )
    read = call("Read", file_path="mail.py")
    model.script("fixer", read, call("Edit", file_path="mail.py", old_string=RACY, new_string=USELESS), done())
    model.script(
        "fixer",
        read,
        call("experiment", start_from="refutation", untouched=True),
        call("Edit", file_path="mail.py", old_string=RACY, new_string=RIGHT),
        call("experiment", start_from="reproduction"),
        done(),
    )

    ran = run(runnable=True, files={"mail.py": MAIL, FILE: TESTS}, allowlist=("mail.py",), experiments=3)

    undisturbed, paused, *refused, unknown, spent = model.asked("investigator/timing")[0].results
    assert "Outcome: passed" in undisturbed
    assert "Outcome: failed" in paused and paused.count("LOGGED count = 0") == 2 and "PAUSED before self.sent" in paused
    assert "pluggy" not in paused
    assert [each.startswith("It was not run") for each in refused] == [True] * 3 and "lines 6, 7, 10, 11" in refused[2]
    assert "NameError" in unknown and "used all your experiments" in spent

    result = ran.result
    assert (result["outcome"], result["proof"]["grade"]) == ("verified", "forced"), result["summary"]
    assert result["reproduction"]["sites"] == ["mail.py:11"]
    assert result["reproduction"]["fails_with"]["pause"] == ["mail.py:11:0.25"]
    assert [each["proved"] for each in result["attempts"]] == [False, True]
    assert [each["role"] for each in result["agents"]] == [*["investigator"] * 3, "fixer", "fixer"]
    again = model.asked("fixer")[1]
    assert "The refuting trial ran if mail.py:" in again.prompt
    assert "Run on your edits" in again.results[3] and "Outcome: passed" in again.results[3]
