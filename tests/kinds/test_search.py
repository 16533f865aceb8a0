"""Each kind of flake, found in a real pytest suite, with a replay command that is really pasted."""

import re
import socket
import subprocess

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import BUSY_PORTS, CLOCK
from flakefix_ci.kinds.clock import moments
from flakefix_ci.repair.reproduction import reproduce
from tests.support.lab import open_lab
from tests.support.projects import minimal_environment

ORDERS = {
    "state.py": "items = []\nflags = {}\n",
    "test_a.py": """
        import os
        import state

        def test_victim():
            assert "dirty" not in state.flags

        def test_needs_two():
            assert not {"left", "right"} <= set(state.flags)

        def test_setter():
            state.flags["ready"] = True

        def test_brittle():
            assert state.flags.get("ready")

        def test_twice():
            state.items.append(1)
            assert len(state.items) == 1

        def test_masked():
            assert "masked" not in state.flags

        def test_minds_an_import():
            assert "LOADED" not in os.environ
    """,
    "test_b.py": """
        import state

        def test_left():
            state.flags["left"] = 1

        def test_polluter():
            state.flags["dirty"] = 1

        def test_cleaner():
            state.flags.pop("masked", None)

        def test_masked_polluter():
            state.flags["masked"] = 1

        def test_other_cleaner():
            state.flags.pop("masked", None)

        def test_right():
            state.flags["right"] = 1
    """,
    "test_c.py": "import os\nos.environ['LOADED'] = '1'\ndef test_innocent():\n    pass\n",
}


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("orders"), ORDERS) as lab:
        yield lab


def found_in(lab, name, **reported):
    result = reproduce(lab.job(name, **reported))
    assert result.outcome == "reproduced", result
    return result.diagnosis.reproduction


def assert_replay_fails(lab, name, monkeypatch):
    monkeypatch.chdir(lab.repository.root)
    found = found_in(lab, name)
    env = minimal_environment(lab.repository.root)
    pasted = subprocess.run(found.replay, shell=True, env=env, capture_output=True, text=True)
    assert pasted.returncode == 1, pasted.stdout + pasted.stderr
    assert f"FAILED {found.test}" in pasted.stdout
    return found


@pytest.mark.parametrize(
    ("name", "kind", "culprits"),
    [
        ("test_needs_two", "victim", ["test_left", "test_right"]),
        ("test_masked", "victim", ["test_masked_polluter"]),
        ("test_minds_an_import", "victim", ["test_innocent"]),
        ("test_brittle", "brittle", ["test_setter"]),
    ],
)
def test_orders_are_minimised_to_their_culprits(orders, name, kind, culprits):
    found = found_in(orders, name)
    assert (found.kind, found.culprits) == (kind, tuple(map(orders.id, culprits)))
    assert found.certain and found.minimal


def test_a_victims_replay_needs_no_flakefix(orders, monkeypatch):
    found = assert_replay_fails(orders, "test_victim", monkeypatch)
    assert found.replay.endswith("-m pytest test_b.py::test_polluter test_a.py::test_victim")


def test_a_second_run_is_replayed(orders, monkeypatch):
    assert assert_replay_fails(orders, "test_twice", monkeypatch).kind == "second-run"


def test_the_recorded_order_is_tried_first(orders):
    job = orders.job("test_masked", order=(orders.id("test_left"), orders.id("test_masked_polluter")))
    result = reproduce(job)
    assert [each.name for each in result.experiments[:2]] == ["alone", "the recorded run"]
    assert result.diagnosis.reproduction.culprits == (orders.id("test_masked_polluter"),)


def test_the_reported_failure_is_preferred_to_another_that_is_easier_to_find(tmp_path):
    source = """
        import os
        seen = []

        def test_it():
            seen.append(1)
            assert len(seen) == 1
            assert "MODE" not in os.environ

        def test_polluter():
            os.environ["MODE"] = "x"
    """
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        found = found_in(lab, "::test_it", message="assert 'MODE' not in", details='>  assert "MODE" not in os.environ')
    assert (found.kind, found.failure.line) == ("victim", 7)


def alone(body):
    return {"test_it.py": "import datetime, os, random, socket, tempfile, threading, time\ndef test_it():\n    " + body}


KINDS = {
    "hash seed": ("hash-seed", "assert list({'a', 'b', 'c', 'd'})[0] in 'abd'"),
    "rare draw": ("random", "assert random.random() > 0.03"),
    "midnight": ("clock", "assert datetime.datetime.now().date() == datetime.date.today()"),
    "time bomb": ("clock", "assert time.time() < 1.7e9"),
    "zone and hour": (
        "timezone",
        "n = datetime.datetime.now(); assert n.day == datetime.datetime.utcfromtimestamp(n.timestamp()).day",
    ),
    "late thread": ("timing", "d = []; threading.Thread(target=d.append, args=[1]).start(); time.sleep(0.2); assert d"),
    "path": ("resource", "os.mkdir(tempfile.gettempdir() + '/work'); os.rmdir(tempfile.gettempdir() + '/work')"),
}


@pytest.mark.parametrize("case", KINDS)
def test_the_condition_that_flips_a_lone_test_is_found(tmp_path, monkeypatch, case):
    kind, body = KINDS[case]
    monkeypatch.setenv("TZ", "UTC")
    with open_lab(tmp_path, alone(body)) as lab:
        found = (
            assert_replay_fails(lab, "test_it", monkeypatch) if case == "zone and hour" else found_in(lab, "test_it")
        )
    assert found.kind == kind
    assert found.certain


def test_the_calendar_holds_the_awkward_days():
    days = {each[CLOCK][5:10] for each in moments.calendar(Condition(("t",)), 2027)}
    assert {"02-29", "01-31", "12-31", "01-01"} <= days


def test_a_port_in_use_is_found(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with open_lab(tmp_path, alone(f"socket.create_server(('127.0.0.1', {port})).close()")) as lab:
        assert found_in(lab, "test_it").failing[BUSY_PORTS] == (port,)


def test_chance_that_no_condition_controls_gets_a_measured_rate(tmp_path):
    # Every third run fails, by a count that is kept where no trial is reset.
    counter = tmp_path / "count"
    counter.touch()
    body = f"open({str(counter)!r}, 'a').write('x'); assert os.path.getsize({str(counter)!r}) % 3"
    with open_lab(tmp_path, alone(body)) as lab:
        found = found_in(lab, "test_it")
    assert found.kind == "intermittent"
    assert re.fullmatch(r"Fails by chance, in 1[34] of 40 runs in one process\.", found.summary)
    assert "--times" in found.replay


def test_a_test_that_always_fails_is_broken(tmp_path):
    with open_lab(tmp_path, alone("assert 1 == 2"), budget=4) as lab:
        result = reproduce(lab.job("test_it"))
    assert (result.outcome, result.diagnosis) == ("broken", None)


def test_a_spent_budget_leaves_what_was_tried(tmp_path):
    with open_lab(tmp_path, alone("pass"), budget=4) as lab:
        result = reproduce(lab.job("test_it"))
    assert result.outcome == "not-reproduced"
    assert "stopped at its budget of 4 s" in result.notes[0]
    assert result.experiments
