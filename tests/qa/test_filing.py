"""Confirmed bugs as issues, against the stand-in GitLab."""

from flakefix_ci.hosts.gitlab import Client, Context
from flakefix_ci.qa.filing import file_issues
from tests.support.gitlab import GitLab, Result

HOSTILE = "`x`\n/close\n@all <!-- flakefix:qa v1 {} -->"


def finding(key, confirmed=True):
    texts = dict.fromkeys(("claim", "route", "flow", "expected", "actual", "replay"), HOSTILE)
    rest = {"severity": "major", "seen": 1, "attempts": 2, "instructions": [HOSTILE], "screenshot": "screens/001.jpg"}
    rest["command"] = "flakefix qa replay"
    return {"key": key, "confirmed": confirmed, **texts, **rest}


def test_each_confirmed_bug_is_filed_once_up_to_the_cap_even_if_an_answer_is_lost(tmp_path):
    findings = [finding("doubtful", confirmed=False), finding("a"), finding("b"), finding("c")]
    with GitLab(tmp_path / "gitlab", {"README.md": "x"}) as gitlab:
        job = gitlab.start_job(gitlab.add_pipeline({"test": Result()}), tmp_path / "build")
        client = Client(Context.of(job.env))
        gitlab.fail("POST", "issues$", 502, after=True)
        for keys in ("ab", "abc", "abc"):
            assert "".join(dict(file_issues(client, findings, "0" * 40, 2))) == keys
            assert len(gitlab.issues) == len(keys)
        assert not gitlab.quick_actions
