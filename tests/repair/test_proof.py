"""The proof refutes patches that pass the guards and still do not cure the flake."""

from dataclasses import replace

import pytest

from flakefix_ci.domain.findings import Diagnosis, Reproduction, Result, Tally
from flakefix_ci.domain.trials import Uses
from flakefix_ci.repair.examiner import Examiner
from flakefix_ci.repair.mechanical import try_remedies
from flakefix_ci.repair.reproduction import reproduce
from tests.support.conditions import CAUSES, under
from tests.support.lab import open_lab

FILES = {
    "shop.py": "FLAGS = set()\nLIMITS = []\n\n\ndef clean():\n    return not FLAGS\n",
    "test_it.py": """
        import shop

        def test_victim():
            assert shop.clean()

        def test_first():
            shop.FLAGS.add(1)
            # end of first

        def test_second():
            shop.FLAGS.add(2)
            # end of second

        def test_leans():
            assert shop.FLAGS
    """,
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("proof"), FILES) as lab:
        yield lab


@pytest.fixture(scope="module")
def victim(lab):
    job = lab.job("test_victim")
    return job, reproduce(job)


def objection(attempt):
    assert attempt.proof is None
    [check] = attempt.objections
    return check.name, check.detail


def test_curing_only_the_known_polluter_is_not_enough(lab, victim):
    name, detail = objection(Examiner(*victim).examine(lab.edit("test_it.py", "# end of second", "shop.FLAGS.clear()")))
    assert name == "unseen conditions"
    assert "after test_it.py::test_first" in detail


def test_a_patch_that_changes_something_else_fails_under_the_reproducing_condition(lab, victim):
    patch = lab.edit("test_it.py", "# end of second", "shop.LIMITS.clear()")
    assert objection(Examiner(*victim).examine(patch))[0] == "reproducing condition"


def test_a_cure_that_breaks_another_test_is_refuted(lab, victim):
    both = "shop.FLAGS.clear()\n\ndef test_second():\n    shop.FLAGS.add(2)\n    shop.FLAGS.clear()"
    patch = lab.edit("test_it.py", "# end of first\n\ndef test_second():\n    shop.FLAGS.add(2)", both)
    name, detail = objection(Examiner(*victim).examine(patch))
    assert name == "suite"
    assert "test_leans passed before, and now fails" in detail


def test_remedies_that_fail_the_proof_give_way_to_the_next(lab, victim):
    job, result = victim
    *dropped, last = try_remedies(job, result.diagnosis, Examiner(job, result))
    assert [objection(attempt)[0] for attempt in dropped] == ["suite"]
    assert last.proof.grade == "forced"
    assert b":\n    shop.FLAGS.clear()\n    assert shop.clean()" in last.patch.edits[0].after


@pytest.fixture
def dice(tmp_path):
    source = "import random\n\ndef test_draw():\n    # start of draw\n    assert random.random() < 0.8\n"
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        yield lab


def test_moving_the_failure_to_other_seeds_is_refuted_and_a_pin_is_only_a_draft(dice):
    job = dice.job("test_draw")
    failing, passing = (under((job.failure.test,), seed=seed) for seed in (0, 1))
    failure = dice.bench.run(failing).of(job.failure.test)
    # Each proof draws its own seeds, of which one in five fails. So many of them leave no room for luck.
    found = Reproduction(job.failure.test, CAUSES["random"], failing, passing, failure, Tally(5, 5), sweep=Tally(1, 20))
    examiner = Examiner(job, Result("reproduced", "", diagnosis=Diagnosis(found)))
    shifted = examiner.examine(dice.edit("test_it.py", "# start of draw", "random.random()"))
    assert objection(shifted)[0] == "unseen conditions"

    pinned = examiner.examine(dice.edit("test_it.py", "# start of draw", "random.seed(1)"))
    assert pinned.proof and pinned.draft
    assert "with random seed 0" in pinned.cautions[0]


def test_trials_that_share_a_database_never_earn_a_forced_proof(lab, victim):
    job, result = victim
    shared = replace(result.diagnosis.reproduction, uses=Uses(services=True))
    patch = lab.edit("test_it.py", "    assert shop.clean()", "    shop.FLAGS.clear()\n    assert shop.clean()")
    with lab.bench.within(600):
        cure = Examiner(job, replace(result, diagnosis=replace(result.diagnosis, reproduction=shared))).prover.cure(
            patch
        )
    assert (cure.proof.grade, cure.proof.after) == ("statistical", Tally(0, 9))


def test_without_a_reproduction_green_runs_make_only_a_draft(lab, victim):
    job, result = victim
    searched = Result("not-reproduced", "", experiments=(replace(result.experiments[0], tally=Tally(0, 98)),))
    patch = lab.edit("test_it.py", "    assert shop.clean()", "    shop.FLAGS.clear()\n    assert shop.clean()")
    attempt = Examiner(job, searched).examine(patch)
    assert (attempt.proof.grade, attempt.draft) == ("green-runs", True)
    assert attempt.proof.chance == pytest.approx(0.99)


def test_two_polluters_with_a_leak_each_get_one_patch(tmp_path):
    source = """
        import os
        FLAGS = []

        def test_victim():
            assert not FLAGS and "MODE" not in os.environ

        def test_flags():
            FLAGS.append(1)

        def test_mode():
            os.environ["MODE"] = "x"
    """
    with open_lab(tmp_path, {"test_it.py": source}, checks=("! grep -q autouse test_it.py", "false")) as lab:
        job = lab.job("test_victim")
        result = reproduce(job)
        last = try_remedies(job, result.diagnosis, Examiner(job, result))[-1]
    assert last.proof
    assert all(
        each in last.patch.edits[0].after for each in (b"addfinalizer(FLAGS.clear)", b'monkeypatch.setenv("MODE"')
    )
    assert [check.status for check in last.checks if check.name.startswith("check:")] == ["passed", "not-run"]
