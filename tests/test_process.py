import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.process import Child, run
from flakefix_ci.supervisor import family
from tests.support.tools import require

ENV = {"PATH": os.environ["PATH"]}


@pytest.fixture
def proc():
    require(Path("/proc/self/environ").exists(), "/proc")


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def start(folder, script):
    return Child(["sh", "-c", script], cwd=folder, env=ENV, log=folder / "log")


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def printed_pids(child, count):
    eventually(lambda: child.output().count("\n") >= count)
    return [int(word) for word in child.output().split()]


def test_run_gives_status_and_both_streams_with_stdin_closed(tmp_path):
    done = run(["sh", "-c", r"cat; echo out; printf '\377err' >&2; exit 4"], cwd=tmp_path, env=ENV, timeout=30)
    assert (done.status, done.output) == (4, "out\n\ufffderr")


def test_a_timeout_has_no_status(tmp_path):
    assert run(["sleep", "60"], cwd=tmp_path, env=ENV, timeout=0.05).status is None


def test_wait_tells_running_from_killed(tmp_path):
    with start(tmp_path, "exec sleep 60") as child:
        assert child.wait(0) is None
        child.stop(patience=0)
    assert child.wait(0) == -9


SLEEPER = "sh -c 'echo $$; exec sleep 60'"


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(f"{SLEEPER} & wait", id="same group"),
        pytest.param(f"setsid {SLEEPER} & wait", id="own session"),
        pytest.param(f"(setsid {SLEEPER} &); exit", id="daemon whose parents are gone"),
        pytest.param(f"(env -i {SLEEPER} &); exit", id="orphan with an empty environment"),
        pytest.param(f"env -i setsid {SLEEPER} & wait", id="own session and empty environment"),
        pytest.param(f"(env -i setsid {SLEEPER} &); exit", id="orphan with its own session and empty environment"),
        pytest.param(f"trap '' TERM INT HUP; {SLEEPER} & wait", id="deaf to signals"),
    ],
)
def test_stop_ends_descendants(tmp_path, proc, script):
    with start(tmp_path, script) as child:
        [pid] = printed_pids(child, 1)
        assert alive(pid)
        child.stop(patience=0.05)
        assert not alive(pid)


TIDY = """
import pathlib, time
try:
    print(0, flush=True)
    time.sleep(60)
finally:
    time.sleep(0.2)
    pathlib.Path("tidied").touch()
"""


def test_stop_lets_a_command_clean_up_even_if_its_wrapper_ends_first(tmp_path):
    (tmp_path / "tidy.py").write_text(TIDY)
    wrapper = "import signal, subprocess, sys; "
    wrapper += "signal.signal(2, signal.SIG_DFL); subprocess.run([sys.executable, 'tidy.py'])"
    with Child([sys.executable, "-c", wrapper], cwd=tmp_path, env=ENV, log=tmp_path / "log") as child:
        printed_pids(child, 1)
    assert (tmp_path / "tidied").exists()


def test_when_we_are_killed_the_command_cleans_up_and_nothing_is_left(tmp_path, proc):
    (tmp_path / "tidy.py").write_text(TIDY)
    script = f"(env -i setsid {SLEEPER} &); exec {sys.executable} tidy.py"
    program = (
        "import os, pathlib, sys, time; from flakefix_ci.process import Child; "
        "Child(['sh', '-c', sys.argv[1]], cwd=pathlib.Path(), env=os.environ, log=pathlib.Path('log')); time.sleep(60)"
    )
    (log := tmp_path / "log").touch()
    with subprocess.Popen([sys.executable, "-c", program, script], cwd=tmp_path, env=ENV) as flakefix:
        eventually(lambda: len(log.read_text().split()) == 2)
        flakefix.kill()
    orphan = max(map(int, log.read_text().split()))
    eventually(lambda: not alive(orphan))
    assert (tmp_path / "tidied").exists()


def test_stop_spares_what_it_did_not_start(tmp_path, proc):
    (tmp_path / "other").mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger, start(tmp_path / "other", SLEEPER) as sibling:
        start(tmp_path, SLEEPER).stop()
        assert stranger.poll() is None
        assert alive(sibling.pid)


def test_stop_strays_keeps_the_child_and_the_spared(tmp_path, proc):
    with start(tmp_path, f"(setsid {SLEEPER} &); {SLEEPER} & exec sleep 60") as child:
        spared, stray = printed_pids(child, 2)
        child.stop_strays([spared])
        assert [alive(each) for each in (child.pid, spared, stray)] == [True, True, False]
    assert not alive(spared)


def test_an_interrupt_stops_the_child(tmp_path, proc):
    with pytest.raises(KeyboardInterrupt), start(tmp_path, SLEEPER) as child:
        raise KeyboardInterrupt
    assert not alive(child.pid)


def test_long_output_keeps_its_head_and_tail(tmp_path):
    with start(tmp_path, "printf first; head -c 100000 /dev/zero; printf last") as child:
        child.wait(30)
    assert child.output(20) == "first\n[99989 bytes left out]\n" + "\0" * 11 + "last"


@pytest.mark.parametrize(
    ("program", "folder", "message"),
    [
        ("no-such-program", ".", "no-such-program: No such file.*Install it"),
        ("./data.txt", ".", "Permission denied.*executable"),
        (sys.executable, "gone", "gone does not exist.*`folder`"),
    ],
)
def test_what_cannot_start_names_cause_and_remedy(tmp_path, program, folder, message):
    (tmp_path / "data.txt").touch()
    with pytest.raises(InfrastructureError, match=message):
        run([program], cwd=tmp_path / folder, env=ENV, timeout=30)


def test_commands_still_start_after_the_starter_of_supervisors_is_killed(tmp_path, proc):
    with start(tmp_path, "echo $PPID; exec sleep 60") as child:
        (supervisor,) = printed_pids(child, 1)
        starter, owner = family.ancestors(supervisor)[:2]
        assert owner == os.getpid()
        os.kill(starter, signal.SIGKILL)
        eventually(lambda: not alive(starter))
        assert run(["echo", "again"], cwd=tmp_path, env=ENV, timeout=30).output == "again\n"
    assert not alive(child.pid)
