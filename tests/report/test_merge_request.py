"""The merge request of a timing flake."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from flakefix_ci.domain.findings import Attempt, Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.reports import Entry
from flakefix_ci.report.document import document
from flakefix_ci.report.markdown import render, sentences
from tests.support import events
from tests.support.pages import PROJECT


def request(diagnosis, more=""):
    cause = diagnosis.reproduction.summary
    attempt = Attempt(Patch(title="Wait for the result", reason=f"{cause} {more}".strip()), (), events.PROOF)
    result = Result("verified", cause, "test_a", diagnosis, attempts=(attempt,))
    found = document(result, run_dir=Path("run"), commit="abc", seconds=1, diff=lambda _: "")
    seen, job = SimpleNamespace(build=None, entry=Entry("test_a")), f"{PROJECT}/-/jobs/7"
    return render("merge_request.md.j2", result=found, seen=seen, job_url=job, most=5, cured=[], alike=[])


def diagram(text):
    [found] = re.findall(r"^```mermaid\n(.*?)\n```$", text, re.DOTALL | re.MULTILINE)
    return found.split("\n")


@pytest.mark.parametrize(("more", "fix"), [("", "Wait for the result."), ("A lock helps.", "A lock helps.")])
def test_the_cause_is_given_once_with_its_code_as_code(more, fix):
    text = request(events.race("test_a"), more)
    assert text.count("without waiting for that") == 1 and f"**Fix.** {fix}\n" in text
    assert 'gets to `assert outbox.sent == ["buyer@example.com"]` without' in text


def test_the_diagram_has_a_lane_for_each_actor_and_marks_the_pause():
    text = request(events.race("test_a", "assert sent"))
    lines = diagram(text)
    assert lines[1:3] == ["participant a0 as test", "participant a1 as thread 1"]
    failing = lines[lines.index("Note over a0,a1: A failing run") :]
    assert failing[1].startswith("Note over a1: self.sent.append(address.lower())<br/>PAUSED BEFORE THIS, 9.5 ms")
    assert failing[3] == "Note over a0: assert sent<br/>FAILS, 30.5 ms, test_receipts.py#58;10"
    assert f"[`shop/receipts.py:16`]({PROJECT}/-/blob/abc/shop/receipts.py#L16)" in text


@pytest.mark.parametrize("odd", ["a; end\n```\n/merge", "%%{init: {}}%% <img src=x> $$a$$", "close #7 `a` @all"])
def test_a_statement_stays_text_in_the_diagram(odd):
    plain, lines = (diagram(request(events.race("test_a", each, f"{each}.py"))) for each in ("x", odd))
    assert [each.partition(":")[0] for each in lines] == [each.partition(":")[0] for each in plain]
    for note in (each.partition(": ")[2] for each in lines):
        assert not re.search(r"close +\S*#", note)
        assert not set(re.sub(r"#\d+;|<br/>", "", note)) & set(";#%<>`$@:{")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at `a_b` (`@all`), *so*", r"at `a_b` (`@all`), \*so\*"),
        ("`a `@all` b`", "\\`a `@all` b\\`"),
        ("\\`@all` ``x``", "\\\\\\`@\u2060all\\` \\`\\`x\\`\\`"),
    ],
)
def test_only_a_whole_quote_becomes_code(text, shown):
    assert sentences(text) == shown
