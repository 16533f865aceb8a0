"""The kill switch, and what a run leaves however it ends."""

import time

import pytest

from flakefix_ci import stopping
from flakefix_ci.domain.findings import Result
from flakefix_ci.journal import Journal
from flakefix_ci.repair.records import recorded


def record(work, journal):
    return recorded(work, journal, None, "0" * 40, "test_it")["outcome"]


def wait_for_interruption():
    for _ in range(6000):
        time.sleep(0.01)
    pytest.fail("nothing interrupted the run")


def test_only_the_run_that_is_asked_stops(tmp_path, journal):
    other = Journal(tmp_path / "other")

    def work():
        stopping.request_stop(other.run_dir)
        wait_for_interruption()

    assert record(work, other) == "cancelled"
    assert not stopping.request_stop(other.run_dir)
    assert stopping.is_running(journal.run_dir) and not stopping.is_stopping(journal.run_dir)


def test_a_lost_interruption_is_repeated_but_a_rollback_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "_AGAIN", 0.1)
    steps = []

    def work():
        try:
            stopping.request_stop(tmp_path)
            wait_for_interruption()
        except KeyboardInterrupt:
            steps.append("lost")
        try:
            wait_for_interruption()
        finally:
            time.sleep(0.4)
            steps.append("rolled back")

    assert record(work, Journal(tmp_path)) == "cancelled"
    assert steps == ["lost", "rolled back"]


def test_a_proposal_is_not_cut_in_half(tmp_path):
    journal = Journal(tmp_path)

    def work():
        journal.emit("phase", name="propose")
        stopping.request_stop(tmp_path)
        time.sleep(0.4)
        return Result("nothing-to-do", "Done.")

    assert record(work, journal) == "nothing-to-do"


def test_even_a_crash_leaves_a_report(tmp_path):
    assert record(lambda: 1 / 0, Journal(tmp_path)) == "infrastructure"
    assert "flakefix crashed: ZeroDivisionError" in (tmp_path / "report.html").read_text()
    assert not stopping.is_running(tmp_path)
