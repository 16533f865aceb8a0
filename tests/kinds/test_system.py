"""Flakes that come from what the system does not promise, on real pytest."""

import pytest

from flakefix_ci.repair.reproduction import reproduce
from tests.support.lab import PYTEST, open_lab

CASES = {
    "rows": (
        """
        import sqlite3
        def test_it():
            db = sqlite3.connect(":memory:")
            db.executescript("create table t (n); insert into t values (1), (2)")
            assert [n for (n,) in db.execute("select n from t")] == [1, 2]
        """,
        ("unordered", "reversed_rows"),
    ),
    "listing": (
        """
        def test_it(tmp_path):
            for name in "ab":
                (tmp_path / name).touch()
            assert [each.name for each in tmp_path.iterdir()] == ["a", "b"]
        """,
        ("unordered", "listings"),
    ),
    "file times": (
        """
        import time
        def test_it(tmp_path):
            (tmp_path / "a").touch()
            time.sleep(0.02)
            (tmp_path / "b").touch()
            assert (tmp_path / "b").stat().st_mtime > (tmp_path / "a").stat().st_mtime
        """,
        ("file-times", "file_tick"),
    ),
    "uuid": (
        """
        import uuid
        def test_it():
            assert not uuid.uuid4().hex.startswith("7f")
        """,
        ("random", "secure_seed"),
    ),
    "a generator of its own": (
        """
        import random
        def test_it():
            assert random.Random().random() > 0.01
        """,
        ("intermittent", "times"),
    ),
    "garbage": (
        """
        import weakref
        class Ring:
            pass
        FREED = []
        def test_leaves_a_cycle():
            ring = Ring()
            ring.next = ring
            weakref.finalize(ring, FREED.append, 1)
        def test_it():
            FREED.clear()
            assert not FREED
        """,
        ("garbage", "collect"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_gets_its_own_cause(tmp_path, case):
    source, (kind, part) = CASES[case]
    with open_lab(tmp_path, {"test_a.py": source}) as lab:
        report = {"message": "assert 1.5 > 1.5"} if case == "file times" else {}
        found = reproduce(lab.job("test_it", **report)).diagnosis.reproduction
        assert found.kind == kind
        assert part in found.failing.as_data() | (found.passing.as_data() if found.passing else {})
        assert lab.bench.run(found.failing).failed(found.test)


def test_another_worker_may_take_the_file_only_if_the_suite_has_workers(tmp_path):
    source = """
        from pathlib import Path
        def test_it():
            Path("draft").write_text("mine")
            assert Path("draft").read_text() == "mine"
        def test_rival():
            Path("draft").write_text("theirs")
    """
    with open_lab(tmp_path, {"test_a.py": source}, command=(*PYTEST, "-p", "xdist", "-n", "2")) as lab:
        found = reproduce(lab.job("test_it")).diagnosis.reproduction
    assert (found.kind, found.culprits) == ("resource", ("test_a.py::test_rival",))
    with open_lab(tmp_path / "serial", {"test_a.py": source}, budget=4) as lab:
        assert reproduce(lab.job("test_it")).outcome == "not-reproduced"
