import os
import subprocess
import sys

import pytest

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.workspace import Repository, Sandbox
from flakefix_ci.workspace.plumbing import Git
from tests.support.projects import git, make_project, write_files

LINES = "".join(f"{number}\n" for number in range(10))
FIX = Patch((Edit("a.py", LINES.encode(), b"fixed\n"),))
MESSAGE = "Fix it\n\nFlakefix-Test: test_a"
BRANCH = "flakefix/test-a"


@pytest.fixture
def root(tmp_path):
    return make_project(tmp_path / "my projéct", {"a.py": LINES, "dir/é b.py": "b\n", "run.sh": "true\n"})


@pytest.fixture
def repository(root):
    return Repository.open(root / "dir")


def commit(root, files, message="Change"):
    write_files(root, files)
    git(root, "add", "--all")
    git(root, "commit", "-m", message)


def propose(repository, expected=None, message=MESSAGE):
    made = repository.commit(repository.head(), FIX, message)
    repository.set_branch(BRANCH, made, expected)
    return made


def test_reading(root, repository):
    head = repository.head()
    assert (repository.root, repository.git_dir, repository.current_branch()) == (root, root / ".git", "main")
    assert repository.files(head) == ["a.py", "dir/é b.py", "run.sh"]
    assert [repository.read(head, path) for path in ("dir/é b.py", "dir", "gone", "../x")] == [b"b\n", None, None, None]
    assert repository.commit_time(head).timestamp() == int(git(root, "log", "-1", "--format=%ct"))


@pytest.mark.parametrize("ref", ["nope", "--all", "HEAD:a.py", "", "^HEAD"])
def test_an_unknown_revision_is_bad_usage(repository, ref):
    with pytest.raises(UsageError, match="names no commit"):
        repository.resolve(ref)


def test_a_folder_must_be_a_repository_with_a_commit(tmp_path):
    with pytest.raises(UsageError, match=r"not in a git checkout.*git init"):
        Repository.open(tmp_path)
    git(tmp_path, "init")
    with pytest.raises(UsageError, match="no commits"):
        Repository.open(tmp_path)


def test_a_missing_git_is_named(root):
    program = "from flakefix_ci.workspace import Repository; Repository.open('.')"
    done = subprocess.run([sys.executable, "-c", program], cwd=root, env={"PATH": ""}, capture_output=True, text=True)
    assert "InfrastructureError: git was not found. Install it" in done.stderr


def test_the_checkout_is_never_changed_and_no_hook_runs(root, repository, monkeypatch):
    write_files(root, {"a.py": "staged\n", "new/file": ""})
    git(root, "add", "a.py")
    os.utime(root / "run.sh", (1, 1))  # An ordinary `git status` would now refresh the index.
    git(root, "config", "core.splitIndex", "true")
    git(root, "config", "commit.gpgSign", "true")
    for hook in ("reference-transaction", "post-index-change", "pre-commit"):
        write_files(root, {f".git/hooks/{hook}": "#!/bin/sh\ntouch hook-ran\n"})
        (root / ".git/hooks" / hook).chmod(0o755)
    # As when flakefix is itself run from a hook.
    monkeypatch.setenv("GIT_DIR", str(root / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(root / ".git/index"))

    def state():
        files = [path for path in root.rglob("*") if path.is_file() and "objects" not in path.parts]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files if BRANCH not in str(path)}

    before = state()
    assert sorted({path for _, path in Git(root).status()}) == ["a.py", "new/file"]
    repository.patch("HEAD", propose(repository))
    for base in (None, "HEAD"):
        with Sandbox(repository, base) as sandbox:
            sandbox.reset(FIX)
    assert state() == before


@pytest.mark.parametrize("kind", ["worktree", "shallow"])
def test_other_kinds_of_checkout(root, tmp_path, kind):
    commit(root, {"later": ""})
    other = tmp_path / "other"
    if kind == "worktree":
        git(root, "worktree", "add", "--detach", other)
    else:
        git(root, "clone", "--depth=1", root.as_uri(), other)
        git(other, "switch", "--detach")
    repository = Repository.open(other)
    assert repository.current_branch() is None
    propose(repository)
    assert git(other, "show", f"{BRANCH}:a.py") == "fixed"
    with Sandbox(repository, "HEAD") as sandbox:
        assert git(sandbox.root, "log", "--format=%H") == git(other, "log", "--format=%H")


def test_a_patch_is_laid_on_a_base_that_has_moved(root, repository):
    git(root, "switch", "-c", "fix")
    git(root, "mv", "dir/é b.py", "moved.py")
    (root / "run.sh").chmod(0o755)
    commit(root, {"a.py": LINES + "theirs\n", "both": "same"}, "Mend it\n\nBecause.")
    git(root, "switch", "main")
    commit(root, {"a.py": "ours\n" + LINES, "both": "same", "unrelated": ""})
    edits = (
        Edit("a.py", f"ours\n{LINES}".encode(), f"ours\n{LINES}theirs\n".encode()),
        Edit("dir/é b.py", b"b\n", None),
        Edit("moved.py", None, b"b\n"),
        Edit("run.sh", b"true\n", b"true\n", 0o100755),
    )
    assert repository.patch("HEAD", "fix") == Patch(edits, "Mend it", "Because.", "person")


@pytest.mark.parametrize("theirs", ["theirs\n", None])
def test_a_conflict_is_bad_usage(root, repository, theirs):
    other = repository.commit("HEAD", Patch((Edit("a.py", LINES.encode(), theirs and theirs.encode()),)), "Other")
    commit(root, {"a.py": "ours\n"})
    with pytest.raises(UsageError, match=r"conflicts.* in a\.py\. Rebase"):
        repository.patch("HEAD", other)


@pytest.mark.parametrize("content", [b"no end", b"crlf\r\n", "é\n".encode(), "é\n".encode("latin-1"), b"\0\1", b""])
def test_a_diff_applies_and_gives_the_commit(root, repository, tmp_path, content):
    commit(root, {".gitattributes": "*.py diff=python\n"})
    git(root, "config", "diff.noprefix", "true")
    git(root, "config", "color.ui", "always")
    patch = Patch(
        (
            Edit("a.py", LINES.encode(), content),
            Edit("dir", None, b"a.py", 0o120000),
            Edit("dir/é b.py", b"b\n", None),
            Edit("new/tool", None, b"x\n", 0o100755),
        )
    )
    (tmp_path / "patch").write_bytes(repository.diff("HEAD", patch).encode())
    made = repository.commit("HEAD", patch, MESSAGE)
    git(root, "apply", "--index", tmp_path / "patch")
    assert git(root, "write-tree") == git(root, "rev-parse", f"{made}^{{tree}}")
    assert repository.patch("HEAD", made).edits == patch.edits
    assert repository.message(made) == MESSAGE


def test_an_edit_of_a_crlf_checkout_is_stored_as_git_would(root, repository):
    commit(root, {".gitattributes": "*.py text eol=crlf\n"})
    with Sandbox(repository, "HEAD") as sandbox:
        before = sandbox.read("dir/é b.py")
    assert before == b"b\r\n"
    made = repository.commit("HEAD", Patch((Edit("dir/é b.py", before, b"b\r\nc\r\n"),)), MESSAGE)
    assert repository.read(made, "dir/é b.py") == b"b\nc\n"


@pytest.mark.parametrize("path", ["../out", "/out", ".git/config", "a.py/inside", "dir"])
def test_a_commit_cannot_reach_out_or_displace_other_files(repository, path):
    with pytest.raises(UsageError, match="cannot change"):
        repository.commit("HEAD", Patch((Edit(path, None, b""),)), MESSAGE)


def test_a_branch_moves_only_from_where_it_was_expected(repository):
    assert repository.branch_tip(BRANCH) is None
    first = propose(repository)
    second = propose(repository, first, "Better" + MESSAGE)
    for stale in (None, first):
        with pytest.raises(UsageError, match="changed during this run"):
            propose(repository, stale)
    assert repository.branch_tip(BRANCH) == second


def test_only_our_prefix_is_ours(root, repository):
    git(root, "branch", "topic")
    with pytest.raises(UsageError, match="not flakefix's own"):
        repository.set_branch("topic", repository.head(), repository.head())


@pytest.mark.parametrize("change", [("--allow-empty", "-m", "Mine"), ("--amend", "--no-edit")])
@pytest.mark.parametrize("leave", ["main", "--detach"])
def test_a_branch_that_a_person_touched_is_left_alone(root, repository, change, leave):
    propose(repository)
    git(root, "switch", BRANCH)
    git(root, "commit", *change)
    git(root, "update-ref", f"refs/remotes/origin/{BRANCH}", "HEAD")
    git(root, "switch", leave)
    tip = repository.branch_tip(BRANCH)
    with pytest.raises(UsageError, match="someone else's commits"):
        propose(repository, tip)
    assert repository.branch_tip(BRANCH) == tip


def test_a_commit_without_our_trailer_is_not_ours(repository):
    propose(repository, message="No trailer")
    assert not repository.is_ours(BRANCH)


def test_a_branch_from_a_detached_commit_is_ours(root, repository):
    git(root, "switch", "--detach")
    commit(root, {"on-no-branch": ""})
    propose(repository)
    assert repository.is_ours(BRANCH)


def test_a_branch_checked_out_elsewhere_is_left_alone(root, repository, tmp_path):
    tip = propose(repository)
    git(root, "worktree", "add", tmp_path / "other", BRANCH)
    with pytest.raises(UsageError, match="checked out"):
        propose(repository, tip)
