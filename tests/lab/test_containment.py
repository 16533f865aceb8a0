"""Changed code does nothing outside the scratch copy that the untouched tests do not."""

import py_compile
import shutil
import sqlite3
from pathlib import Path

import psycopg
import pytest

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.guards import exercise_patch
from flakefix_ci.supervisor import landlock
from flakefix_ci.workspace import snapshot
from tests.support.lab import open_lab
from tests.support.postgres import postgres
from tests.support.projects import write_files

NOTES = {
    "notes.py": """
        import os
        import sqlite3

        def open_store():
            store = sqlite3.connect(":memory:" if "TESTING" in os.environ else os.environ["NOTES"])
            store.execute("create table if not exists notes (text)")
            return store

        def count(store):
            return store.execute("select count(*) from notes").fetchone()[0] + 0
    """,
    "test_notes.py": """
        import notes

        def test_starts_empty(monkeypatch):
            monkeypatch.setenv("TESTING", "1")
            with notes.open_store() as store:
                store.execute("delete from notes")
            assert notes.count(store) == 0
    """,
}


@pytest.fixture
def own_notes(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path / "notes.db"))
    with sqlite3.connect(tmp_path / "notes.db") as store:
        store.execute("create table notes as select 'mine' as text")
    yield
    assert store.execute("select * from notes").fetchall() == [("mine",)]


@pytest.mark.parametrize("watched", [True, False], ids=["seccomp", "landlock"])
def test_neither_a_fault_nor_a_patch_reaches_the_developers_own_data(tmp_path, own_notes, monkeypatch, watched):
    if not watched:
        monkeypatch.setattr(process, "can_watch", lambda: False)
    with open_lab(tmp_path, NOTES) as lab:
        test, bench = lab.id("test_starts_empty"), lab.bench
        alone = Condition(order=(test,))
        harmless = lab.edit("test_notes.py", '"1"', '"yes"')
        checks = exercise_patch(bench, harmless, test=test, passing=alone, failing=None, cache={})
        assert (checks[-1].name, checks[-1].status) == ("faults-caught", "passed")

        careless = lab.edit("test_notes.py", '"TESTING"', '"TESTS"')
        for fresh in (True, False):
            execution = bench.run(alone, careless, fresh=fresh).of(test)
            assert execution.status == "failed"
            assert not watched or f"It tried to change or delete {tmp_path / 'notes.db'}" in execution.message
        assert bench.commands.run('rm "$NOTES"; test -e "$NOTES"', careless).status == (1 if watched else 0)


def test_the_reset_command_never_runs_changed_code(tmp_path):
    reset = f"cat notes.py >>{tmp_path / 'seen'}; touch made-by-reset"
    files = {"notes.py": "LIMIT = 1\n", "test_a.py": "import os, notes\ndef test_a():\n    assert notes.LIMIT == 2\n"}
    files["test_a.py"] += "    assert os.path.exists('made-by-reset')\n"
    with open_lab(tmp_path, files, reset=reset) as lab:
        assert lab.bench.run(Condition(), lab.edit("notes.py", "1", "2")).passed(lab.id("test_a"))
    assert set((tmp_path / "seen").read_text().splitlines()) == {"LIMIT = 1"}


def test_a_patch_laid_on_after_a_reset_outdates_the_old_bytecode(tmp_path):
    with open_lab(tmp_path, {"notes.py": "LIMIT = 1\n"}) as lab:
        sandbox = lab.bench.sandbox
        sandbox.reset()
        bytecode = Path(py_compile.compile(sandbox.root / "notes.py"))
        sandbox.overlay(lab.edit("notes.py", "1", "2"))
        assert not bytecode.exists()


def test_a_patch_may_use_the_tests_database_but_no_other_on_that_server(tmp_path, monkeypatch):
    source = """
        import os, psycopg

        def test_wipes():
            with psycopg.connect(os.environ["TEST_DATABASE"]) as connection:
                connection.execute("drop table if exists orders")
    """
    with postgres() as tests, postgres(tests) as real, psycopg.connect(real, autocommit=True) as own:
        own.execute("create table orders as select 1 as id")
        monkeypatch.setenv("TEST_DATABASE", tests)
        monkeypatch.setenv("DATABASE_URL", real)
        with open_lab(tmp_path, {"test_a.py": source}) as lab:
            test = lab.id("test_wipes")
            alone = Condition(order=(test,))
            assert lab.bench.run(alone, lab.edit("test_a.py", "orders", "orders cascade")).passed(test)
            stopped = lab.bench.run(alone, lab.edit("test_a.py", "TEST_DATABASE", "DATABASE_URL")).of(test)
        assert f"use the database {own.info.dbname} at localhost:" in stopped.message
        assert own.execute("select * from orders").fetchall() == [(1,)]


@pytest.mark.parametrize("watched", [True, False])
def test_a_large_ignored_folder_is_copied_once_a_test_writes_to_it(tmp_path, monkeypatch, watched):
    monkeypatch.setattr(snapshot, "MAX_COPY_FILES", 3)
    if not watched:
        monkeypatch.setattr(process, "can_watch", lambda: False)
    source = """
        import pathlib

        def test_clears_drafts():
            drafts = list(pathlib.Path("media/drafts").iterdir())
            assert len(drafts) == 4
            drafts[0].write_text("")
            for path in drafts:
                path.unlink()
    """
    kept = {f"media/{folder}/{number}": "mine" for folder in ("drafts", "films") for number in range(4)}
    write_files(tmp_path / "project", kept)
    with open_lab(tmp_path, {".gitignore": "media/\n", "test_a.py": source}) as lab:
        for fresh in (False, True):
            assert lab.bench.run(Condition(), fresh=fresh).passed(lab.id("test_clears_drafts"))
        assert (lab.bench.sandbox.root / "media/films").is_symlink() == watched
    assert all((tmp_path / "project" / path).read_text() == "mine" for path in kept)


def test_a_kernel_that_cannot_confine_runs_no_patch_unless_told_to(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "can_watch", lambda: False)
    monkeypatch.setattr(landlock, "is_available", lambda: False)
    files = {"test_a.py": "def test_a():\n    assert 1\n"}
    with open_lab(tmp_path, files) as lab, pytest.raises(InfrastructureError, match="confine = false"):
        lab.bench.run(Condition(), lab.edit("test_a.py", "1", "2"))
    shutil.rmtree(tmp_path / "project")
    with open_lab(tmp_path, files, confine=False) as lab:
        assert lab.bench.run(Condition(), lab.edit("test_a.py", "1", "2")).passed(lab.id("test_a"))
