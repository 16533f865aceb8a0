"""Trials that run ahead, and fixtures that are set up once, change no outcome."""

import socket

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import UNPATCHED, Edit
from flakefix_ci.domain.trials import Request, Watch
from flakefix_ci.lab import machine
from tests.support.lab import open_lab

WHERE = "import os\n\n\ndef test_where():\n    assert not os.getcwd()\n"


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)


def taken(bench, condition, patch):
    bench.ahead(Request(condition, patch))
    while not all(job.future.running() or job.future.done() for jobs in bench.lanes._jobs.values() for job in jobs):
        pass
    return bench.run(condition, patch)


def test_a_trial_that_ran_ahead_had_the_patch_and_a_copy_of_its_own(tmp_path):
    with open_lab(tmp_path, {"test_it.py": WHERE}) as lab:
        bench, test = lab.bench, lab.id("test_where")
        patch = lab.edit("test_it.py", "os.getcwd()", "os.getcwd(), 'patched in ' + os.getcwd()")
        message = taken(bench, Condition((test,)), patch).of(test).message
        assert "patched in /" in message
        assert str(bench.sandbox.root) not in message
        assert str(bench.sandbox.root) in bench.run(Condition((test,)), patch).of(test).message


def test_forks_side_by_side_each_get_their_own_fault(tmp_path):
    files = {
        "product.py": "def answer():\n    return 0\n",
        "test_it.py": "import os, time, product\n\n\ndef test_it():\n    time.sleep(0.1)\n"
        "    assert not product.answer(), f'{product.answer()} in {os.getcwd()}'\n",
    }
    with open_lab(tmp_path, files) as lab:
        bench, test = lab.bench, lab.id("test_it")
        alone, source = Condition((test,)), bench.read("product.py")
        assert taken(bench, alone, UNPATCHED).passed(test)

        def request(number):
            return Request(alone, fresh=False, fault=Edit("product.py", source, source.replace(b"0", b"%d" % number)))

        seen, folders = [], set()
        for number in bench.side_by_side(range(1, 1000), request):
            message = bench.run(alone, fresh=False, fault=request(number).fault).of(test).message
            answer, _, folder = message.partition("\n")[0].removeprefix("AssertionError: ").split()
            assert int(answer) == number
            seen.append(number)
            folders.add(folder)
            if len(folders) == 2:
                break
        assert len(folders) == 2
        assert len(seen) == len(set(seen))
        assert sorted(bench.side_by_side(range(1, 20), request)) == list(range(1, 20))


@pytest.mark.parametrize(
    "statement",
    ["open({outside!r}, 'a').write('x')", "__import__('socket').socket().connect_ex(('127.0.0.1', {port}))"],
    ids=["file", "port"],
)
def test_a_trial_that_needs_something_shared_runs_alone(tmp_path, statement):
    (outside := tmp_path / "log").touch()
    with socket.socket() as own:
        port = next(each for each in range(20000, 21000) if binds(own, each))
        files = {"test_it.py": f"def test_it():\n    {statement.format(outside=str(outside), port=port)}\n"}
        with open_lab(tmp_path, files) as lab:
            assert taken(lab.bench, Condition((lab.id("test_it"),)), UNPATCHED).passed(lab.id("test_it"))
            assert not lab.bench.can_run_ahead
    assert outside.read_text() == ("x" if "open" in statement else "")


def binds(own, port):
    try:
        own.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True


SLOW = """
    import threading, time
    import pytest

    def note(word):
        with open({log!r}, "a") as log:
            log.write(word + " ")

    @pytest.fixture(scope="session")
    def index():
        note("up")
        time.sleep(0.4)
        {extra}
        yield []
        note("down")

    def test_adds(index):
        index.append(1)

    def test_empty(index):
        assert not index

    def test_plain():
        pass
"""


@pytest.mark.parametrize(
    ("extra", "set_ups"), [("", 2), ("threading.Timer(0.5, id, [1]).start()", 6)], ids=["forkable", "with a thread"]
)
def test_a_slow_session_fixture_is_set_up_once_for_all_forks(tmp_path, extra, set_ups):
    (log := tmp_path / "log").touch()
    with open_lab(tmp_path, {"test_it.py": SLOW.format(log=str(log), extra=extra)}) as lab:
        bench, (adds, empty, plain) = lab.bench, map(lab.id, ("test_adds", "test_empty", "test_plain"))
        assert bench.run(Condition((empty,))).passed(empty)
        for order in ((adds, empty), (empty,), (adds, empty)):
            assert bench.run(Condition(order), fresh=False).passed(empty) == (len(order) == 1)
        leaks = bench.run(Condition((adds, empty)), watch=Watch(state=True), fresh=False).leaks
        assert "index" in [leak.label for leak in leaks]
        assert bench.run(Condition((plain,)), fresh=False).forked
    assert sorted(log.read_text().split()) == ["down"] * set_ups + ["up"] * set_ups
