"""What may be committed, and which branch gets it."""

import pytest

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Attempt, Result
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.hosts.commits import branch_name
from flakefix_ci.hosts.local import LocalHost
from flakefix_ci.workspace import Repository
from tests.support.projects import git, make_project, write_files

TEST = "tests/test_a.py::test_it"
PATCH = Patch((Edit("tests/test_a.py", b"old\n", b"new\n"),), "Restore it")


@pytest.fixture
def root(tmp_path):
    return make_project(tmp_path / "project", {"tests/test_a.py": "old\n", ".gitignore": "local_*\n"})


def fix(root, patch=PATCH):
    repository = Repository.open(root)
    host = LocalHost(repository, repository.head())
    return host.standing(TEST) or host.propose(Result("verified", "Fixed.", TEST, attempts=(Attempt(patch, ()),)))


def advance(root):
    git(root, "commit", "--allow-empty", "-m", f"After {git(root, 'rev-parse', 'HEAD')} in {root}")


def test_no_file_of_the_users_own_is_committed(root, tmp_path):
    make_project(root / "module", {"test_b.py": ""})
    (root / "linked").symlink_to("tests")
    git(root, "add", "--all")
    advance(root)
    (root / "outside").symlink_to(tmp_path)
    write_files(root, {"tests/local_test.py": "", "tests/draft.py": "", "tests/staged.py": ""})
    git(root, "add", "tests/staged.py")
    repository = Repository.open(root)
    for path, cause in {
        "tests/local_test.py": "ignored",
        "tests/local_new.py": "ignored",
        "tests/draft.py": "not committed",
        "tests/staged.py": "not committed",
        "module/test_b.py": "submodule module",
        "linked/test_a.py": "link linked",
        "outside/test_c.py": "link outside",
    }.items():
        assert cause in repository.uncommittable(repository.head(), path)
        with pytest.raises(UsageError, match=path):
            repository.commit(repository.head(), Patch((Edit(path, None, b"x"),)), "Add it")
    assert repository.uncommittable(repository.head(), "tests/conftest.py") is None


def test_a_secret_is_not_committed(root, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "Xk4qZ8wv2R")
    result = fix(root, Patch((Edit("tests/test_a.py", b"old\n", b"Xk4qZ8wv2R\n"),)))
    assert result.branch is None and "secret" in result.notes[0]


def test_a_branch_called_flakefix_costs_no_fix(root):
    git(root, "branch", "flakefix")
    branch = fix(root).branch
    assert git(root, "show", f"{branch}:tests/test_a.py") == "new"
    assert (fix(root).outcome, fix(root).branch) == ("nothing-to-do", branch)


def test_each_branch_keeps_and_renews_its_own_fix(root, tmp_path):
    other = tmp_path / "other"
    git(root, "worktree", "add", "-b", "fixes#12", other)
    first, second = fix(root).branch, fix(other).branch
    assert first == branch_name(TEST) != second
    for here, own, foreign in ((root, first, second), (other, second, first)):
        kept = git(root, "rev-parse", foreign)
        advance(here)
        assert fix(here).branch == own
        assert git(root, "rev-parse", f"{own}^") == git(here, "rev-parse", "HEAD")
        assert git(root, "rev-parse", foreign) == kept


@pytest.mark.parametrize("has_sibling", [False, True])
def test_a_fix_with_no_mark_is_replaced_only_if_it_can_be_for_no_other_branch(root, has_sibling):
    repository = Repository.open(root)
    old = repository.commit(repository.head(), PATCH, f"Restore it\n\nFlakefix-Test: {TEST}")
    repository.set_branch(branch_name(TEST), old, None)
    assert fix(root).outcome == "nothing-to-do"
    if has_sibling:
        git(root, "switch", "-c", "feature")
    advance(root)
    assert git(root, "rev-parse", f"{fix(root).branch}^") == repository.head()
    assert (repository.branch_tip(branch_name(TEST)) == old) == has_sibling
