import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.patches import Edit
from flakefix_ci.journal import Journal, plain, read_events
from flakefix_ci.secrets import redact

TOKEN = "glpat-" + "dummy" * 4


def test_events_are_stored_at_once_and_listeners_see_the_same(tmp_path):
    journal, heard = Journal(tmp_path), []
    journal.subscribe(heard.append)
    journal.emit("patch", edit=Edit("é.py", None, b"x"), event="not this", seq=9)
    [event] = read_events(tmp_path)
    assert heard == [event]
    assert event | {"time": ""} == {
        "version": 1,
        "seq": 1,
        "time": "",
        "event": "patch",
        "edit": {"path": "é.py", "before": None, "after": "x", "mode": None},
    }


def test_plain_values():
    value = {1: (frozenset({10, 9}), Path("a/b"), b"\xff", float("nan"), True)}
    assert plain(value) == {"1": [[9, 10], "a/b", "\ufffd", None, True]}


def test_threads_share_one_sequence(tmp_path):
    journal = Journal(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: journal.emit("trial", n=n), range(100)))
    events = read_events(tmp_path)
    assert [event["seq"] for event in events] == list(range(1, 101))
    assert {event["n"] for event in events} == set(range(100))


def test_any_text_stays_on_its_line(tmp_path):
    text = "a\nb\r\u2028\x1b[31m\udcff\0"
    Journal(tmp_path).emit("trial", output=text)
    assert [event["output"] for event in read_events(tmp_path)] == [text]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"token={TOKEN}.01.abc, then", "token=[redacted], then"),
        (f"\x1b[31m{TOKEN}", "\x1b[31m[redacted]"),
        ("key sk-ant-" + "dummy" * 4, "key [redacted]"),
        ("https://ci:p@ss@example.com/a@b", "https://ci:[redacted]@example.com/a@b"),
        ("redis://:hunter2@cache", "redis://:[redacted]@cache"),
        ("Authorization: Bearer dummy.dummy", "Authorization: Bearer [redacted]"),
        ("a -----BEGIN RSA PRIVATE KEY-----\nZHVtbXk=\n-----END RSA PRIVATE KEY----- b", "a [redacted] b"),
    ],
)
def test_known_shapes_are_redacted(text, expected):
    assert redact(text) == expected


def test_ordinary_text_is_kept(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("USE_TOKEN", "true")
    text = "import postgres; true; test_token[task-ant-colony-simulation] http://localhost:80/@me git@example.com:a"
    assert redact(text) == text


def test_a_secret_variable_reaches_no_record(tmp_path, monkeypatch):
    secret = 'dummy"välue\nline'
    monkeypatch.setenv("DEPLOY_SECRET", secret)
    journal = Journal(tmp_path)
    journal.emit("trial", nested={secret: [secret.encode(), Path(secret)]})
    assert read_events(tmp_path)[0]["nested"] == {"[redacted]": ["[redacted]", "[redacted]"]}
    assert json.loads(journal.write("result.json", json.dumps([secret])).read_text()) == ["[redacted]"]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from([TOKEN, "x://u:", "@", '"', "\\", "\n", "é", " "])).map("".join)))
def test_redacted_json_is_still_json(texts):
    assert len(json.loads(redact(json.dumps(texts)))) == len(texts)


def test_a_patch_keeps_the_made_up_passwords_of_its_source(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_SECRET", "dummy-secret")
    journal, text = Journal(tmp_path), "+db://user:password@host dummy-secret"
    assert journal.write("fix.patch", text).read_text() == "+db://user:password@host [redacted]"
    assert journal.write("handoff.md", text).read_text() == "+db://user:[redacted]@host [redacted]"


def test_write_keeps_line_ends_and_stays_inside(tmp_path):
    journal = Journal(tmp_path / "run")
    assert journal.write("patches/1.patch", "é\r\n").read_bytes() == "é\r\n".encode()
    assert [path.name for path in (tmp_path / "run/patches").iterdir()] == ["1.patch"]
    with pytest.raises(ValueError, match="outside"):
        journal.write("../escape", "")


def test_each_run_gets_its_own_folder(tmp_path):
    folders = {Journal.create(tmp_path / "runs", "../a b::" + "c" * 300).run_dir for _ in range(3)}
    assert len(folders) == 3
    assert {folder.parent for folder in folders} == {tmp_path / "runs"}


def test_an_unusable_runs_folder_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InfrastructureError, match="runs_dir"):
        Journal.create(tmp_path / "file", "x")


def test_a_torn_last_line_is_passed_over_and_the_run_can_go_on(tmp_path):
    Journal(tmp_path).emit("first")
    with (tmp_path / "events.jsonl").open("a") as file:
        file.write('{"version": 1, "se')
    assert [event["event"] for event in read_events(tmp_path)] == ["first"]
    Journal(tmp_path).emit("second")
    assert [(event["seq"], event["event"]) for event in read_events(tmp_path)] == [(1, "first"), (2, "second")]


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"version": 2}\n', "version 2.*Upgrade"), ('torn\n{"version": 1}\n', "Line 1"), (None, "folder of a")],
)
def test_unreadable_journals_are_refused(tmp_path, content, message):
    if content:
        (tmp_path / "events.jsonl").write_text(content)
    with pytest.raises(UsageError, match=message):
        read_events(tmp_path)
