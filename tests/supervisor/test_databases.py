import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.confinement import Allowance, Effect
from flakefix_ci.lab.containment import generalise
from flakefix_ci.supervisor import sockets
from flakefix_ci.supervisor.databases import Conversation

NAMES = st.text("abcxyz_019é", min_size=1, max_size=20)
QUICK = settings(derandomize=True, max_examples=60, deadline=None)


def databases(*messages):
    conversation = Conversation("server")
    return [conversation.database(each) for each in messages]


def postgres(**fields):
    body = struct.pack(">I", 3 << 16) + "".join(f"{key}\0{value}\0" for key, value in fields.items()).encode() + b"\0"
    return struct.pack(">I", len(body) + 4) + body


def mysql(sequence, body):
    return len(body).to_bytes(3, "little") + bytes([sequence]) + body


def redis(*words):
    return b"*%d\r\n" % len(words) + "".join(f"${len(word)}\r\n{word}\r\n" for word in words).encode()


@QUICK
@given(NAMES, NAMES)
def test_postgres_names_its_database_or_else_its_user(user, name):
    declined = struct.pack(">II", 8, 80877103)
    assert databases(declined, postgres(user=user, database=name), b"Q") == [None, name, name]
    assert databases(postgres(user=user)) == [user]


@QUICK
@given(NAMES, NAMES, st.binary(max_size=32))
def test_mysql_names_it_at_login_and_when_it_switches(first, second, digest):
    head = struct.pack("<IIB23x", 0x208, 1 << 24, 45) + b"root\0" + bytes([len(digest)]) + digest
    login = mysql(1, head + first.encode() + b"\0plugin\0")
    switches = mysql(0, b"\x03USE `%b`" % second.encode()), mysql(0, b"\x02" + first.encode())
    assert databases(login, mysql(0, b"\x03select 1"), *switches) == [first, first, second, first]


def test_redis_acts_in_the_selected_database():
    assert databases(redis("HELLO", "3"), redis("SELECT", "15"), redis("GET", "a")) == [None, "15", "15"]
    assert databases(redis("PING"), redis("FLUSHDB"), redis("FLUSHALL")) == [None, "0", "(all)"]


@QUICK
@given(st.lists(st.binary(max_size=64), max_size=3))
def test_any_bytes_are_read_without_an_error(messages):
    assert len(databases(*messages)) == len(list(map(sockets.parse, messages)))


@pytest.mark.parametrize(
    ("kind", "seen", "alike", "other"),
    [
        ("database", "test_3f9a1c at 10.0.0.9:5432", "test_b72e04 at 10.0.0.9:5432", "shop at 10.0.0.9:5432"),
        ("connect", "localhost:49153", "localhost:50001", "10.0.0.2:50001"),
        ("connect", "localhost:5432", "localhost:5432", "localhost:6379"),
        ("connect", "93.184.215.14:443", "93.184.215.15:443", "93.184.215.14:5432"),
        ("change", "/var/run-1234.log", "/var/run-987.log", "/var/orders.db"),
    ],
)
def test_a_target_that_varies_stands_for_its_like_only(kind, seen, alike, other):
    allowance = Allowance({generalise(Effect(kind, seen))})
    assert allowance.covers(Effect(kind, alike))
    assert not allowance.covers(Effect(kind, other))
