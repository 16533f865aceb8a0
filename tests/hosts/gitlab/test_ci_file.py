import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab.ci_file import CiFile, items
from flakefix_ci.hosts.gitlab.rules import holds, runs_on_our_branch
from tests.support.projects import write_files


def read(folder, text, **others):
    write_files(folder, {".gitlab-ci.yml": text} | {f"ci/{name}.yml": each for name, each in others.items()})
    return CiFile.read(folder)


def test_includes_extends_references_and_defaults_are_resolved(tmp_path):
    main = """
        include: [/ci/*.yml, {local: ../outside.yml}]
        default: {image: python}
        test:
          extends: .base
          variables: {B: 2}
          script: [!reference [.base, script], pytest]
    """
    ci = read(tmp_path, main, base="include: .gitlab-ci.yml\n.base: {variables: {A: {value: x}}, script: [prepare]}")
    assert list(ci.jobs) == ["test"]
    assert ci.jobs["test"]["image"] == "python"
    assert items(ci.jobs["test"]["script"]) == ["prepare", "pytest"]
    assert ci.variables(ci.jobs["test"]) == {"A": "x", "B": "2"}
    assert not ci.unseen


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / ".gitlab-ci.yml").write_bytes("tést:\r\n  script: pytest\r\n".encode(encoding))
    assert CiFile.read(tmp_path).jobs == {"tést": {"script": "pytest"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("test:\n\tscript: x", "not valid YAML.*line 2"),
        ("- a", "not a mapping"),
        ("a: {extends: b}\nb: {extends: a}", "refers to itself"),
        ("a: &a [*a]", "refers to itself"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "expands to more"),
    ],
    ids=["tab", "list", "extends", "alias", "bomb"],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("workflow", "job", "runs"),
    [
        ("", "", True),
        ("", "only: [main, tags]", False),
        ("", "only: [merge_requests]", True),
        ("", "only: [/^flakefix/]", True),
        ("", "except: [branches]", False),
        ("", "when: manual", False),
        ("", "rules: [{changes: [src/*]}]", True),
        ("", "rules: [{changes: [docs/*], when: never}, {when: always}]", None),
        ("", "rules: [{if: $CI_PIPELINE_SOURCE == 'push'}]", False),
        ("", "rules: [{if: $SKIP, when: never}, {when: on_success}]", True),
        ("", "rules: [{if: $CI_PROJECT_PATH == 'a/b'}]", None),
        ("{if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH}", "", False),
        ("{if: $CI_MERGE_REQUEST_IID}, {if: $CI_COMMIT_TAG}", "", True),
        ("{if: $CI_MERGE_REQUEST_IID}", "rules: [{if: $CI_COMMIT_BRANCH}]", False),
        ("{if: $CI_COMMIT_MESSAGE =~ /wip/i, when: never}, {if: $CI_COMMIT_BRANCH}", "", True),
    ],
)
def test_whether_a_job_runs_on_our_branches(tmp_path, workflow, job, runs):
    ci = read(tmp_path, f"workflow: {{rules: [{workflow}]}}\ntest: {{script: x, {job}}}")
    assert runs_on_our_branch(ci, ci.jobs["test"], "main") is runs


_ATOMS = {"$A": True, "$B": False, '$A == "a"': True, "$B != null": False, "$A !~ /^A$/i": False, "$A =~ $R": True}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.recursive(
        st.sampled_from(list(_ATOMS.items())),
        lambda inner: st.tuples(inner, inner, inner).map(
            lambda t: (f"({t[0][0]} || {t[1][0]} && {t[2][0]})", t[0][1] or (t[1][1] and t[2][1]))
        ),
        max_leaves=9,
    ),
    st.text("$A\"'/()&|=!~[ ", max_size=12),
)
def test_conditions_follow_precedence_and_nonsense_does_not_crash(case, nonsense):
    assert holds(case[0], {"A": "a", "R": "/a/"}) is case[1]
    assert holds(nonsense, {}) in (True, False, None)
