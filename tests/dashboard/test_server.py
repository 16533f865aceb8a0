"""Who may read the dashboard and press its button, and what it makes of odd journals."""

import http.client
import json

import pytest

from flakefix_ci.dashboard import Board, Server
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Result
from flakefix_ci.journal import Journal
from flakefix_ci.stopping import is_stopping
from tests.support import events


def ask(server, name="", method="GET", token=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address, timeout=60)
    connection.request(method, f"/{server.token if token is None else token}/{name}", headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def origin(server):
    return f"http://127.0.0.1:{server.server_address[1]}"


def test_listens_on_loopback_with_a_secret_of_its_own(server):
    with Server(Board()) as other:
        assert other.token != server.token
    assert server.server_address[0] == "127.0.0.1"
    status, text, headers = ask(server)
    assert status == 200 and "test_total" in text
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(
        headers["Content-Security-Policy"].split("; ")
    )
    assert "Set-Cookie" not in headers and "Access-Control-Allow-Origin" not in headers
    assert ask(server, Host="localhost:9000")[0] == 200  # a forwarded port


def test_refuses_strangers_and_other_sites(server, journal):
    strangers = [
        {"token": "", "Origin": origin(server)},
        {"token": server.token[:-1], "Origin": origin(server)},
        {"Host": "example.com", "Origin": "http://example.com"},
        {"Host": "127.0.0.1.example.com", "Origin": "http://127.0.0.1.example.com"},
        {"Origin": "http://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ]
    for stranger in strangers:
        for method, name in (("GET", ""), ("GET", "news?seen=0.0.running"), ("POST", "kill")):
            status, text, _ = ask(server, name, method, **stranger)
            assert (status, "test_total" in text) == (403, False), (stranger, name)
    assert ask(server, "kill", "POST")[0] == 403
    assert ask(server, "kill")[0] == 404
    assert not is_stopping(journal.run_dir)

    assert ask(server, "kill", "POST", Origin=origin(server))[0] == 202
    assert is_stopping(journal.run_dir)


@pytest.mark.parametrize(
    ("name", "status"), [("events.jsonl", 404), ("../run/events.jsonl", 404), ("?run=7", 400), ("news?seen=x", 400)]
)
def test_serves_nothing_else(server, name, status):
    assert ask(server, name)[0] == status


def test_serves_the_files_that_the_page_names_but_follows_no_link(server, journal, tmp_path):
    journal.write("handoff.md", "<b>evidence</b>")
    (tmp_path / "private").write_text("private")
    (journal.run_dir / "proposed.patch").symlink_to(tmp_path / "private")
    events.finish(journal, Result("escalated", "No remedy fits."))
    status, text, headers = ask(server, "handoff.md")
    assert (status, text, headers.get_content_type()) == (200, "<b>evidence</b>", "text/plain")
    assert ask(server, "proposed.patch")[0] == 404


def test_sends_only_unseen_lines_and_waits_for_a_torn_one(server, journal):
    events.trials(journal, 2)
    path = journal.run_dir / "events.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    first = json.loads(ask(server, "news?seen=0.1.running")[1])
    path.write_bytes(whole)
    second = json.loads(ask(server, "news?seen=0.2.running")[1])
    assert [(news["log"].count("<p"), news["live"]["lines"]) for news in (first, second)] == [(1, 2), (1, 3)]
    assert "seed 0" in first["log"] and "seed 1" in second["log"]

    path.write_bytes(whole + b"spoilt\n" + whole)
    status, text, _ = ask(server)
    assert status == 500 and "Line 4" in text


def test_an_event_of_an_unknown_shape_is_a_log_line(server, journal):
    for name in ("trial", "phase", "check", "verdict", "agent-tool", "agent-finished", "result"):
        journal.emit(name, novel=["field"])
    status, text, _ = ask(server)
    assert (status, text.count("novel=[&#34;field&#34;]")) == (200, 8)  # the latest is in the heading too


def test_a_run_that_died_is_not_shown_as_running(tmp_path):
    Journal(tmp_path).emit("start", test="test_it", commit="0" * 40)
    (tmp_path / ".running").touch()
    board = Board()
    board.follow(tmp_path)
    board.complete()
    with Server(board) as server:
        assert "Ended without a result" in ask(server)[1]
        assert ask(server, "kill", "POST", Origin=origin(server))[0] == 409


def test_a_busy_port_is_a_clear_error(server):
    with pytest.raises(UsageError, match="Give another with --port"):
        Server(Board(), server.server_address[1])
