"""What a supervised command can and cannot do."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest

from flakefix_ci import process
from flakefix_ci.domain.confinement import Effect, Rules
from flakefix_ci.supervisor import landlock
from flakefix_ci.supervisor.starter import Starter
from tests.support.tools import require


@pytest.fixture(autouse=True)
def kernel():
    require(process.can_watch(), "seccomp's user notification")


@pytest.fixture
def places(tmp_path):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    inside.mkdir()
    (outside / "folder").mkdir(parents=True)
    (outside / "data").write_text("kept")
    (inside / "link").symlink_to(outside)
    return inside, outside


def run(inside, code, mode="enforce", **rules):
    """The command's result, and the logged effects."""
    log = inside.parent / "effects"
    log.write_text("")
    program = "import os, shutil, socket, sqlite3, subprocess, sys\n" + textwrap.dedent(code)
    with process.confined(Rules(mode, (str(inside),), log=str(log), **rules)):
        done = process.run([sys.executable, "-Sc", program], cwd=inside, env={"PATH": os.defpath}, timeout=60)
    return done, {Effect(*json.loads(line)[1:]) for line in log.read_text().splitlines()}


def state(folder):
    return {path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


WRITES = [
    "open('../outside/data', 'w')",
    "open('link/data', 'a').write('x')",
    "open('link/new', 'x')",
    "os.truncate('link/data', 0)",
    "os.unlink('data', dir_fd=os.open('link', os.O_RDONLY))",
    "os.rename('link/data', 'taken')",
    "open('mine', 'w'); os.replace('mine', 'link/data')",
    "os.link('link/data', 'alias'); open('alias', 'w')",
    "shutil.rmtree('../outside')",
    "os.mkdir('link/folder/new')",
    "os.symlink('x', 'link/new')",
    "sqlite3.connect('link/new.db').execute('create table t (a)')",
    "subprocess.run('cd link && rm data', shell=True, check=True, start_new_session=True, env={})",
    "open(f\"/proc/self/fd/{os.open('link/data', os.O_RDONLY)}\", 'w')",
]
METADATA = ["os.chmod('link/data', 0)", "os.utime('link/data', (1, 1))"]


@pytest.mark.parametrize("code", WRITES + METADATA)
def test_no_change_gets_out(places, code):
    inside, outside = places
    before = state(outside)
    done, refused = run(inside, code)
    assert state(outside) == before
    assert done.status != 0 and all(target.startswith(str(outside)) for _, target in refused) and refused


def test_landlock_stands_in_where_calls_cannot_be_watched(places, monkeypatch):
    require(landlock.is_available(), "Landlock")
    monkeypatch.setattr(process, "can_watch", lambda: False)
    inside, outside = places
    before = state(outside)
    attempts = "\n".join(f"try: {code}\nexcept Exception: print('refused')" for code in WRITES)
    done, _ = run(inside, f"{attempts}\nos.makedirs('a/b'); os.rename('a/b', 'c')")
    assert (done.status, done.output.count("refused"), state(outside)) == (0, len(WRITES), before)


def test_what_changes_nothing_outside_is_no_effect(places):
    name = f"/tmp/{uuid.uuid4().hex}"
    code = f"""
        open('link/data').read(), open(os.devnull, 'w'), os.makedirs('link/folder', exist_ok=True)
        shutil.rmtree('link/absent', ignore_errors=True)
        os.unlink('link')
        os.mkdir({name!r}), open({name!r} + '/file', 'w')
        server = socket.create_server(('127.0.0.1', 0))
        socket.create_connection(server.getsockname()).send(b'x')
        local = socket.socket(socket.AF_UNIX)
        local.bind('s'), local.listen(), socket.socket(socket.AF_UNIX).connect('s')
        subprocess.Popen(['sleep', '60']).kill()
    """
    done, refused = run(places[0], code)
    assert (done.status, done.output, refused) == (0, "", set())
    assert not os.path.exists(name)


def test_recorded_effects_are_allowed_and_no_others(places):
    inside, outside = places
    code = "open('link/data', 'a'); open(f'link/folder/{os.getpid()}', 'w')"
    done, recorded = run(inside, code, "record")
    assert (done.status, {kind for kind, _ in recorded}) == (0, {"create", "change"})
    (outside / "folder/precious").touch()
    done, refused = run(inside, f"{code}; os.unlink('link/folder/precious')", allowed=frozenset(recorded))
    assert refused == {Effect("change", str(outside / "folder/precious"))}


def test_servers_and_processes_outside_are_out_of_reach(places):
    inside, outside = places
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        contextlib.closing(socket.socket(socket.AF_UNIX)) as local,
        socket.socket(type=socket.SOCK_DGRAM) as collector,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger,
    ):
        with contextlib.chdir(outside):
            local.bind("s")
        local.listen()
        collector.bind(("127.0.0.1", 0))
        port, address = server.getsockname()[1], collector.getsockname()
        datagram, sender = ("connect", f"localhost:{address[1]}"), "socket.socket(type=socket.SOCK_DGRAM)"
        for code, effect in (
            (f"socket.create_connection(('127.0.0.1', {port}))", ("connect", f"localhost:{port}")),
            ("socket.socket(socket.AF_UNIX).connect('link/s')", ("connect", str(outside / "s"))),
            (f"{sender}.sendto(b'x', {address})", datagram),
            (f"{sender}.sendmsg([b'x'], [], 0, {address})", datagram),
            (f"os.kill({stranger.pid}, 9)", ("signal", "cat")),
        ):
            done, refused = run(inside, code)
            assert "PermissionError" in done.output and refused == {effect}
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert stranger.poll() is None


@pytest.mark.parametrize("means", ["both", "watching", "landlock"])
def test_hidden_files_and_other_processes_cannot_be_read(places, monkeypatch, request, means):
    inside, outside = places
    require(means == "watching" or landlock.is_available(), "Landlock")
    if means == "landlock":
        monkeypatch.setattr(process, "can_watch", lambda: False)
    prefix = [sys.executable, str(Path(__file__).parents[1] / "support/without_landlock.py")]
    if means == "watching":
        popen = subprocess.Popen
        monkeypatch.setattr(subprocess, "Popen", lambda argv, **more: popen([*prefix, *argv], **more))
        monkeypatch.setattr(process, "_starter", own := Starter())
        request.addfinalizer(own.close)
    # Without root's last powers, as in a container, since they let it read any process's environment.
    drop = "setpriv --bounding-set=-sys_admin,-perfmon,-sys_ptrace " if os.geteuid() == 0 else ""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"TOKEN": "kept"}) as job, process.hiding([outside]):
        line = f"cat /proc/{job.pid}/environ /proc/{job.pid}/task/*/environ link/data; cat /proc/self/environ"
        done = process.run(["sh", "-c", f"{drop}sh -c '{line}'"], cwd=inside, env={"OWN": "seen"}, timeout=60)
    assert "kept" not in done.output and "OWN=seen" in done.output
