import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab import ApiError, Client, Context, marker
from flakefix_ci.hosts.gitlab.client import inert
from flakefix_ci.hosts.gitlab.codeowners import owners
from flakefix_ci.hosts.gitlab.posting import ensure_note
from flakefix_ci.hosts.gitlab.transport import Forbidden
from tests.support.ci import client_for, outcome
from tests.support.gitlab import Result
from tests.support.gitlab.model import Response

ENV = {
    "CI_API_V4_URL": "http://127.0.0.1:1/gitlab/api/v4",
    "CI_PROJECT_ID": "42",
    "CI_PROJECT_PATH": "acme/shop",
    "CI_PIPELINE_ID": "7",
    "CI_DEFAULT_BRANCH": "main",
}


def test_requests_outside_the_allowlist_are_never_sent(serve):
    gitlab = serve()
    api = client_for(gitlab).api
    for method, path, body in [
        ("PUT", "merge_requests/1/merge", None),
        ("POST", "merge_requests/1/approve", None),
        ("DELETE", "repository/branches/flakefix%2Fx", None),
        ("POST", "members", {"user_id": 1}),
        ("PUT", "", {"visibility": "public"}),
        ("GET", "variables", None),
        ("POST", "/projects/43/issues", {"title": "x"}),
        ("GET", "repository/branches/..", None),
        ("GET", "repository/commits/..%2F..%2Fvariables", None),
        ("POST", "pipeline", {"ref": "main"}),
        ("POST", "pipeline", {"ref": "flakefix/x", "variables": []}),
        ("POST", "merge_requests", {"source_branch": "feature", "target_branch": "main", "title": "x"}),
        ("PUT", "merge_requests/1", {"target_branch": "production"}),
        ("PUT", "packages/generic/release/1.0/app.tar", b"x"),
    ]:
        with pytest.raises(Forbidden):
            api.write(method, path, body)
    with pytest.raises(Forbidden):
        client_for(gitlab, read_only=True).create("issues", title="x")
    assert not gitlab.requests


def test_lists_are_read_to_their_end_and_no_further_than_asked(serve):
    gitlab = serve(max_per_page=2)
    pipeline = gitlab.add_pipeline({f"job {number}": Result() for number in range(7)})
    client = client_for(gitlab)
    assert [build.name for build in client.builds(pipeline.id)] == [f"job {number}" for number in range(7)]
    next(client.project_builds())
    assert len(gitlab.calls("GET", r"/42/jobs$")) == 1


@pytest.mark.parametrize(("retry_after", "waits"), [(7, [7, 7]), (None, [30, 30])])
def test_a_rate_limit_is_waited_out_even_for_a_write(serve, retry_after, waits):
    gitlab = serve()
    client = client_for(gitlab)
    gitlab.fail("POST", "issues$", 429, times=2, retry_after=retry_after)
    client.create("issues", title="One")
    assert (len(gitlab.issues), client.timer.slept) == (1, waits)


def test_a_rate_limit_of_hours_is_not(serve):
    gitlab = serve()
    client = client_for(gitlab)
    gitlab.fail("GET", "user$", 429, retry_after=7200)
    with pytest.raises(ApiError, match="again later"):
        _ = client.me
    assert not client.timer.slept


@pytest.mark.parametrize("status", [502, 0])
def test_a_failed_read_is_repeated_and_a_failed_post_is_not(serve, status):
    gitlab = serve()
    client = client_for(gitlab)
    gitlab.fail("GET", "user$", status, times=3)
    assert client.me.username == "flakefix-bot"
    gitlab.fail("POST", "issues$", status, after=True)
    with pytest.raises(ApiError) as error:
        client.create("issues", title="One")
    assert error.value.uncertain and len(gitlab.issues) == len(gitlab.calls("POST")) == 1


@pytest.mark.parametrize("env", [{}, {"GITLAB_TOKEN": ""}])
def test_no_token_follows_a_redirect_even_under_a_private_ca(serve, env):
    gitlab = serve(redirect_artifacts=True, tls=True)
    pipeline = gitlab.add_pipeline({"test": outcome()})
    assert client_for(gitlab, env=env).artifacts(pipeline.jobs[0].id, "junit").startswith(b"\x1f\x8b")
    (request,) = gitlab.storage_requests
    assert not {"private-token", "job-token", "authorization"} & set(request.headers)
    with pytest.raises(ApiError, match="not trusted"):
        client_for(gitlab, env={"CI_SERVER_TLS_CA_FILE": ""}).pipeline(pipeline.id)


def test_a_write_is_not_sent_on_to_another_server(serve, monkeypatch):
    gitlab = serve(redirect_artifacts=True)
    moved = Response(307, b"", gitlab.download(b"{}").headers)
    monkeypatch.setattr(gitlab, "_serve", lambda request: moved)
    with pytest.raises(ApiError, match="307"):
        client_for(gitlab).trigger_pipeline("flakefix/x")
    assert not gitlab.storage_requests


def test_a_bad_token_is_named(serve):
    with pytest.raises(ApiError, match="GITLAB_TOKEN holds an access token that has not expired"):
        _ = client_for(serve(), env={"GITLAB_TOKEN": "dummy-expired"}).me


def test_a_comment_is_written_once_and_then_updated(serve):
    gitlab = serve()
    client = client_for(gitlab)
    issue = client.create("issues", title="One")
    for text in ("first", "first", "second\n/close"):
        ensure_note(client, issue, "topic", text)
    (note,) = gitlab.issues[0].notes
    assert "second" in note["body"] and len(gitlab.writes()) == 3 and not gitlab.quick_actions


def test_packages_go_there_and_back(serve):
    client = client_for(serve())
    for version in ("1", "2"):
        client.publish("flakefix-history", version, "history.json", version.encode())
    assert list(client.package_versions("flakefix-history")) == ["2", "1"]
    assert client.package_file("flakefix-history", "2", "history.json") == b"2"
    assert client.package_file("flakefix-history", "3", "history.json") is None


@pytest.mark.parametrize(
    "text", ["/merge", "a\n/approve\n", "/clo\rse", "Closes #1", "```\nfixes acme/shop#2\n```", "Resolves: ABC-12"]
)
def test_commands_in_text_are_disarmed(text):
    assert "\u2060" in inert(text) and inert(inert(text)) == inert(text)


def test_a_command_that_starts_with_a_path_can_still_be_pasted():
    assert inert("/usr/bin/python -m pytest -k fixes") == "/usr/bin/python -m pytest -k fixes"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text() | st.sampled_from(["-->", "a --> b", "fixes #1", "@all", "\n/merge", "---"]), max_size=4))
def test_a_marker_carries_any_text_as_one_inert_comment(tests):
    line = marker.write("flake", {"tests": tests})
    assert inert(line) == line and not re.search(r"--|[>@#\n]", line[4:-3])
    forged = marker.write("flake", {"tests": ["forged"]})
    assert marker.read("flake", f"A person's words\r\n{line}\r\n{forged}") == (
        1,
        json.loads(json.dumps({"tests": tests})),
    )


def test_the_context_of_a_job():
    started = {"CI_JOB_STARTED_AT": "1970-01-01T01:00:00Z", "CI_JOB_TIMEOUT": "3600", "GITLAB_TOKEN": " dummy\r\n"}
    context = Context.of(ENV | started)
    assert (context.git_url, context.ends, context.token) == ("http://127.0.0.1:1/gitlab/acme/shop.git", 7200, "dummy")
    assert "dummy" not in repr(context)
    assert Context.of(ENV | started | {"RUNNER_SCRIPT_TIMEOUT": "10m30s"}).ends == 4230
    for env, words in [({}, "flakefix fix"), (ENV | {"GITLAB_TOKEN": "a\nb"}, "Paste it again")]:
        with pytest.raises(UsageError, match=words):
            Context.of(env)
    with pytest.raises(UsageError, match="CI_SERVER_TLS_CA_FILE"):
        Client(Context.of(ENV | {"CI_SERVER_TLS_CA_FILE": "/no/such/file"}))


CODEOWNERS = """# Everything
* @general
/tests/* @shallow
unit/ @anywhere jo@example.com
my\\ tests/ @spaced

^[Quality][2] @quality @group/sub @@maintainer
*.py
!generated/
[quality]
generated/special.py @too-late
"""


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("README.md", ["general"]),
        ("tests/test_a.py", ["shallow", "quality"]),
        ("tests/deep/a.js", ["general"]),
        ("api/unit/deep/a.js", ["anywhere", "jo@example.com"]),
        ("my tests/a.js", ["spaced"]),
        ("generated/special.py", ["general"]),
    ],
)
def test_code_owners(path, expected):
    for content in (CODEOWNERS.encode(), CODEOWNERS.replace("\n", " \r\n").encode("utf-8-sig")):
        assert owners({".gitlab/CODEOWNERS": content}.get, [path]) == expected


def test_an_update_waits_until_gitlab_has_prepared_the_request(serve):
    gitlab = serve(preparation=2)
    gitlab.commit({"a": ""}, "flakefix/a")
    client = client_for(gitlab)
    request = client.create("merge_requests", title="Draft: A", source_branch="flakefix/a", target_branch="main")
    assert client.update(request, title="A").title == "A" and client.timer.slept == [1, 2]


def test_the_limit_on_new_pipelines_is_waited_out(serve):
    gitlab = serve(pipelines_throttled=2)
    gitlab.commit({"a": ""}, "flakefix/a")
    client = client_for(gitlab)
    assert client.create_pipeline("flakefix/a").ref == "flakefix/a" and sum(client.timer.slept) == 60
