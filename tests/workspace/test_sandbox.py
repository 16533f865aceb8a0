import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.journal import Journal
from flakefix_ci.workspace import Repository, Sandbox, snapshot
from tests.support.projects import git, make_project, write_files

FILES = {".gitignore": "*.local\nbuild/\n.venv/\n", "pkg/mod.py": "VALUE = 1\n", "other.py": "", "build/made.py": "x"}


@pytest.fixture
def root(tmp_path):
    return make_project(tmp_path / "project", FILES)


def sandbox_of(root, commit="HEAD", **options):
    return Sandbox(Repository.open(root), commit, **options)


def contents(folder):
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def test_a_commit_leaves_out_uncommitted_work_and_says_so(root):
    write_files(root, {"pkg/mod.py": "edited", "new.py": "", "pkg/settings.local": "needed"})
    with sandbox_of(root) as sandbox:
        assert sandbox.root.name == "project"
        assert sandbox.read("pkg/mod.py") == (sandbox.root / "pkg/mod.py").read_bytes() == b"VALUE = 1\n"
        assert not (sandbox.root / "new.py").exists()
        assert (sandbox.root / "pkg/settings.local").read_text() == "needed"
        [note] = sandbox.notes
        assert "left out of the trials: pkg/mod.py, new.py." in note
    assert not sandbox.private.parent.exists()


def test_the_working_tree_is_taken_as_it_was_at_the_start(root):
    write_files(root, {"pkg/mod.py": "edited", "new/é.py": "new"})
    (root / "other.py").unlink()
    os.mkfifo(root / "build/pipe")
    with sandbox_of(root, None) as sandbox:
        write_files(root, {"pkg/mod.py": "edited later"})
        shutil.rmtree(sandbox.root)
        sandbox.reset()
        assert (sandbox.root / "pkg/mod.py").read_text() == "edited"
        assert [sandbox.read(path) for path in ("new/é.py", "other.py", "build/made.py")] == [b"new", None, b"x"]
        assert sandbox.notes == []


@pytest.mark.parametrize("commit", [None, "HEAD"])
def test_caches_are_skipped_and_dependencies_and_large_folders_linked(root, monkeypatch, commit):
    monkeypatch.setattr(snapshot, "MAX_COPY_BYTES", 100)
    write_files(root, {".venv/pyvenv.cfg": "", "env/pyvenv.cfg": "", "web/node_modules/a/index.js": ""})
    write_files(root, {"pkg/__pycache__/mod.pyc": "", "build/__pycache__/made.pyc": "", "big.local/data": "x" * 101})
    Journal.create(root / "runs", "earlier")
    with sandbox_of(root, commit) as sandbox:
        links = {name: target for name, (_, target) in contents(sandbox.root).items() if isinstance(target, str)}
        assert links == {name: str(root / name) for name in (".venv", "env", "web/node_modules", "big.local")}
        assert [name for name in contents(sandbox.root) if "__pycache__" in name or "earlier" in name] == []
        assert sandbox.read_only == (str(root / "big.local"),)
        assert git(sandbox.root, "status", "--porcelain") == ""
    assert (root / "big.local/data").exists()


def test_links_lead_into_the_copy_or_where_they_did(root, tmp_path):
    (root / "absolute").symlink_to(root / "pkg")
    (root / "relative").symlink_to("pkg")
    (root / "sibling").symlink_to("../home")
    with sandbox_of(root, None) as sandbox:
        targets = [(sandbox.root / name).resolve() for name in ("absolute", "relative", "sibling")]
        assert targets == [sandbox.root / "pkg", sandbox.root / "pkg", tmp_path / "home"]


def test_submodules_and_lfs_content_come_from_the_checkout(root, tmp_path):
    library = make_project(tmp_path / "library", {"lib.py": "shared"})
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor/library")
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 4\n"
    write_files(root, {"here.bin": pointer.format(hashlib.sha256(b"data").hexdigest())})
    write_files(root, {"absent.bin": pointer.format("0" * 64)})
    git(root, "add", "--all")
    git(root, "commit", "-m", "Add them")
    write_files(root, {"here.bin": "data"})
    with sandbox_of(root) as sandbox:
        assert os.listdir(sandbox.root / "vendor/library") == ["lib.py"]
        assert (sandbox.root / "here.bin").read_text() == "data"
        assert "absent.bin is only a Git LFS pointer" in sandbox.notes[0]


def test_tests_can_use_git_without_reaching_the_users_repository(root):
    git(root, "tag", "-a", "v1.0", "-m", "Release")
    git(root, "remote", "add", "origin", "https://user:dummy@example.com/project.git")
    with sandbox_of(root) as sandbox:
        assert git(sandbox.root, "describe", "--dirty") == "v1.0"
        assert git(sandbox.root, "branch", "--show-current") == "main"
        assert git(sandbox.root, "remote") == ""
        git(sandbox.root, "commit", "--allow-empty", "-m", "By a test")
        assert git(root, "log", "--all", "--format=%s") == "Start"
        sandbox.reset()
        assert git(sandbox.root, "log", "--format=%s") == "Start"


DAMAGE = [
    "echo new > pkg/new.py; mkdir -p a/b; mkfifo a/pipe",
    "echo 'VALUE = 2' > pkg/mod.py",
    'cp -p pkg/mod.py "$OUT/../time"; echo "VALUE = 2" > pkg/mod.py; touch -r "$OUT/../time" pkg/mod.py',
    "echo changed > build/made.py",
    "rm other.py",
    "rm other.py; mkdir other.py",
    "rm -r pkg; touch pkg",
    "chmod +x other.py",
    "touch pkg/new; chmod 0 pkg/mod.py pkg",
    "mkdir -p locked/in; touch locked/in/file; chmod 0 locked/in locked",
    'ln -sf "$OUT/mod.py" pkg/mod.py',
    'ln -f "$OUT/mod.py" pkg/mod.py',
    'rm -r pkg; ln -s "$OUT" pkg',
    'ln -s "$OUT" pkg/__pycache__',
    "mkdir pkg/__pycache__; touch pkg/__pycache__/state.txt; rm pkg/mod.py",
    'cd ..; rm -rf project; ln -s "$OUT" project',
    "touch ../beside",
    'touch "$HOME/.settings"',
    'rm -r "$HOME"; ln -s "$OUT" "$HOME"',
    'touch "$TMPDIR/file"',
    'rm -r "$TMPDIR"',
]


def test_reset_undoes_whatever_a_trial_did(root, tmp_path):
    outside = tmp_path / "outside"
    write_files(outside, {"mod.py": "precious"})
    with sandbox_of(root) as sandbox:
        folders = (sandbox.root.parent, sandbox.home, sandbox.temp, outside, root)

        def state():
            return [{k: v for k, v in contents(each).items() if not k.endswith("__pycache__")} for each in folders]

        before = state()
        env = {"PATH": os.environ["PATH"], "OUT": str(outside), "HOME": str(sandbox.home), "TMPDIR": str(sandbox.temp)}
        for damage in DAMAGE:
            subprocess.run(["sh", "-ec", damage], cwd=sandbox.root, env=env, check=True)
            assert not sandbox.is_clean(), damage
            sandbox.reset()
            assert sandbox.is_clean(), damage
            assert state() == before, damage
        assert os.listdir(sandbox.temp) == [".keep"]


def test_a_patch_comes_and_goes_and_the_rest_is_not_touched(root):
    patch = Patch(
        (
            Edit("pkg", None, b"now a file"),
            Edit("pkg/mod.py", b"VALUE = 1\n", None),
            Edit("new/tool", None, b"tool", 0o100755),
        )
    )
    with sandbox_of(root) as sandbox:
        before, untouched = contents(sandbox.root), (sandbox.root / "other.py").stat().st_ctime_ns
        (sandbox.private / "kept").touch()
        sandbox.reset(patch)
        assert sandbox.is_clean()
        assert contents(sandbox.root)["new/tool"] == (0o100755, b"tool")
        assert (sandbox.root / "pkg").read_text() == "now a file"
        assert (sandbox.read("pkg/mod.py"), sandbox.read("new/tool")) == (b"VALUE = 1\n", None)
        (sandbox.root / "new/tool").write_text("TOOL")
        assert not sandbox.is_clean()
        sandbox.reset()
        assert contents(sandbox.root) == before
        assert (sandbox.root / "other.py").stat().st_ctime_ns == untouched
        assert (sandbox.private / "kept").exists()


@pytest.mark.parametrize("path", ["../out", "/out", ".git/config", ".venv/pyvenv.cfg", "pkg", "other.py/in"])
def test_a_patch_cannot_write_outside_or_through_a_link(root, path):
    write_files(root, {".venv/pyvenv.cfg": "mine"})
    with sandbox_of(root) as sandbox, pytest.raises(UsageError, match="cannot change"):
        sandbox.reset(Patch((Edit(path, None, b"x"),)))
    assert (root / ".venv/pyvenv.cfg").read_text() == "mine"


def test_bytecode_is_kept_but_never_stale(root):
    with sandbox_of(root) as sandbox:
        for value in (2, 3):
            sandbox.reset(Patch((Edit("pkg/mod.py", b"VALUE = 1\n", b"VALUE = %d\n" % value),)))
            os.utime(sandbox.root / "pkg/mod.py", (1, 1))  # As if both were written in one second.
            program = "import other, pkg.mod; print(pkg.mod.VALUE)"
            assert int(subprocess.check_output([sys.executable, "-Sc", program], cwd=sandbox.root, env={})) == value
        sandbox.reset()
        assert [path.name.partition(".")[0] for path in sandbox.root.rglob("*.pyc")] == ["other"]
        assert sandbox.is_clean()


def test_home_has_toolchains_but_no_credentials(root, tmp_path):
    home = tmp_path / "home"
    tools = [".pyenv/version", ".m2/repository/a.jar", ".cache/pip/wheel", ".local/bin/tool"]
    private = [".ssh/key", ".netrc", ".m2/settings.xml", ".cache/huggingface/token", ".local/share/keyrings/login"]
    write_files(home, dict.fromkeys(tools + private, ""))
    before = contents(home)
    with sandbox_of(root) as sandbox:
        assert [path for path in tools + private if (sandbox.home / path).exists()] == tools
        write_files(sandbox.home, {".cache/app/state": ""})
        sandbox.reset()
        assert not (sandbox.home / ".cache/app").exists()
    with sandbox_of(root, keep_home=True) as sandbox:
        sandbox.reset()
        assert sandbox.home == home
    assert contents(home) == before


def test_only_the_leftovers_of_dead_runs_are_swept(root, tmp_path):
    program = "import os\nfrom flakefix_ci.workspace import *\nwith Sandbox(Repository.open('.'), None): os._exit(0)"
    temp = tmp_path / "temp"
    subprocess.run([sys.executable, "-c", program], cwd=root, env=os.environ | {"TMPDIR": str(temp)}, check=True)
    [dead] = temp.iterdir()
    (temp / "ffx-not-ours").mkdir()
    with sandbox_of(root) as living, sandbox_of(root):
        assert not dead.exists()
        assert living.is_clean()
    assert os.listdir(temp) == ["ffx-not-ours"]
