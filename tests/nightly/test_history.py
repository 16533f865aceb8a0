"""What the pipelines show, and what is kept of it."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.hosts.gitlab import Client, Context
from flakefix_ci.nightly.history import History, Run, Store
from flakefix_ci.nightly.reading import catch_up
from flakefix_ci.stored import decode, encode
from tests.support.ci import ENTRY, OTHER, outcome
from tests.support.gitlab import Result
from tests.support.histories import JOB_MINUTES, Simulation

RED, GREEN = outcome([ENTRY]), outcome()
MANY = [f"tests.test_many::test_{number}" for number in range(30)]


def test_a_simulated_month_gives_every_flake_and_nothing_else_and_the_next_night_reads_only_the_new(project):
    gitlab = project.gitlab
    simulation = Simulation(gitlab, tests=100)
    simulation.add(100, 29, 1)
    first = project.night()
    assert {test for each in first["flakes"] for test in each["tests"]} == simulation.evident
    assert len(simulation.evident) > 10 and len(simulation.innocent) > 20 and first["totals"]["outages"] > 3
    costs = [each["cost"] for each in first["flakes"]]
    assert costs == sorted(costs, reverse=True)
    assert sum(each["blocked"] for each in first["trend"]) == first["totals"]["blocked"] > 0
    assert sum(each["minutes"] for each in first["weeks"]) == pytest.approx(first["totals"]["minutes_wasted"], abs=1)

    old, asked = set(gitlab.jobs), len(gitlab.requests)
    simulation.add(5, 1, 0)
    second = project.night()
    assert {test for each in second["flakes"] for test in each["tests"]} == simulation.evident
    read = {int(each.path.split("/")[-2]) for each in gitlab.requests[asked:] if "/jobs/" in each.path}
    assert read and not read & old
    assert len(gitlab.issues) == 1


def test_the_rate_and_the_cost_leave_out_breakages_and_outages(project):
    project.ran(RED, GREEN)
    project.ran(GREEN)
    project.ran(RED, RED)  # really broken
    project.ran(Result("failed", failure_reason="runner_system_failure"), GREEN)
    project.ran(outcome([ENTRY, OTHER]), outcome([OTHER]))  # red anyway
    project.ran(GREEN)
    night = project.night()
    (flake,) = night["flakes"]
    record = flake["record"]
    assert (record["failures"], record["runs"]) == (2, 7)
    assert [week["failures"] for week in night["weeks"]] == [2]
    assert (record["low"], record["high"]) == pytest.approx((0.0367, 0.7096), abs=1e-4)
    assert (flake["blocked"], flake["minutes"]) == (1, JOB_MINUTES)
    assert (record["marks"].count("broken"), record["marks"].count("outage")) == (2, 1)


def test_both_outcomes_must_be_of_one_commit_and_one_variant_of_a_job(project):
    project.ran({"test: [3.9]": RED, "test: [3.12]": GREEN})
    project.ran({"rspec 1/2": RED, "rspec 2/2": Result()})
    project.ran(RED)
    project.ran(GREEN)
    project.ran(RED, GREEN, ref="flakefix/ours")
    project.ran(RED, outcome(tests=[OTHER]))  # it did not run again
    assert project.flakes() == {}
    project.ran({"shard 1/2": RED}, sha="a" * 40)
    project.ran({"shard 2/2": GREEN}, sha="a" * 40)
    assert list(project.flakes()) == [ENTRY]


def test_a_retry_that_only_the_log_shows_and_a_job_without_reports_are_evidence(project):
    project.ran(outcome(log="RERUN tests/test_b.py::test_other\n"))
    project.ran(Result("failed", log="FAILED tests/test_a.py::test_victim - assert 0\n"), Result(), job="bare")
    found = project.flakes()
    assert set(found) == {ENTRY, OTHER}
    assert (found[OTHER]["blocked"], found[OTHER]["record"]["marks"]) == (0, ["retried"])


def test_a_service_that_was_down_for_a_while_makes_no_flake(project):
    for number in range(3):
        project.ran(RED, sha=str(number) * 40)
    for number in range(3):
        project.ran(GREEN, sha=str(number) * 40)
    assert project.flakes() == {}


def test_a_cascade_is_one_flake_and_alike_failures_are_one_cause(project):
    cascade = {MANY[0]: "Timeout of 30000ms exceeded"} | dict.fromkeys(MANY[1:20], "assert [1] == []")
    for failures in (cascade, *({test: "OSError: address already in use: 8080"} for test in MANY[-2:])):
        project.ran(outcome(failures, MANY), outcome((), MANY))
    first, second = project.night()["flakes"]
    assert first["tests"] == MANY[-2:] and first["blocked"] == 2
    assert second["tests"] == MANY[:1] and second["record"]["followers"] == 19


def test_a_job_that_still_ran_or_was_not_reached_is_read_later(project):
    gitlab = project.gitlab
    slow = project.ran(RED, now=True)
    retry = gitlab.start_job(slow, name="test")
    project.ran(GREEN, now=True)
    client, history = Client(Context.of(retry.env)), History()
    assert catch_up(client, history, bool, 0, until=0).gap and history.floor == 0
    assert catch_up(client, history, bool, 0, until=2**40).jobs == 2
    retry.result = GREEN
    gitlab.finish_job(retry)
    assert catch_up(client, history, bool, 0, until=2**40).jobs == 1


def test_a_damaged_or_lost_history_is_rebuilt(project):
    project.ran(RED, GREEN)
    before = project.night()["flakes"]
    files = project.gitlab.packages[0]["files"]
    name, good = files[0]
    content = json.loads(gzip.decompress(good))
    client = project.visit().ci_job.client
    for bad in (
        {"version": 0},
        {"runs": [{"id": "1"}]},
        {"floor": None},
        {"tests": "abc"},
        {"more": 1},
        good[:-9],
        b"",
        b"x",
    ):
        files[:] = [(name, bad if isinstance(bad, bytes) else gzip.compress(json.dumps(content | bad).encode()))]
        notes = []
        assert Store(client, "", notes).load() == History() and "damaged" in notes[0]
    assert project.night()["flakes"] == before
    project.gitlab.packages.clear()
    project.gitlab.fail("PUT", "packages", 403)
    found = project.night()
    assert found["flakes"] == before and "package registry" in found["notes"][0]


def test_a_history_that_is_out_of_reach_or_newer_is_not_buried(project):
    project.night()
    gitlab, client = project.gitlab, project.visit().ci_job.client

    def load_and_save():
        notes, writes = [], len(gitlab.writes())
        store = Store(client, "", notes)
        store.save(store.load())
        assert len(gitlab.writes()) == writes
        return notes[0]

    gitlab.fail("GET", "packages", 502, times=5)
    assert "502" in load_and_save()
    client.publish("flakefix-history", "2.1.1-1", "history.sqlite", b"x")
    assert "format version 2" in load_and_save()


def test_daytime_jobs_count_in_the_dollars(project):
    project.ran(Result(archive={"flakefix-runs/one/result.json": '{"cost_usd": 1.25}'}), job="flakefix:auto")
    assert [project.night()["totals"]["dollars"] for _ in range(2)] == [1.25, 1.25]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sets(st.integers(0, 60).map(str), max_size=12), max_size=6), st.integers(0, 6))
def test_storing_and_forgetting_keep_which_tests_ran(rosters, since):
    history = History()
    for number, tests in enumerate(rosters):
        history.runs.append(
            Run(number, 1, "test", "", "", 0, number, 1, True, False, ran=history.roster(sorted(tests)))
        )
    history.forget(since)
    history = decode(History, encode(history))
    assert [{test for test in map(str, range(61)) if history.ran(run, test)} for run in history.runs] == rosters[since:]
    assert len(history.tests) <= 2 * len(set().union(*rosters[since:]))
