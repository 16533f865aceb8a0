"""Which of a server's databases a client asks for, in the protocols of PostgreSQL, MySQL and Redis."""

import re

_POSTGRES_START = re.compile(rb"\0\0..\0\x03\0.((?:[^\0]+\0[^\0]*\0)+)\0", re.DOTALL)
_POSTGRES_ENCRYPTION = re.compile(rb"\0\0\0\x08\x04\xd2\x16[\x2f\x30]")
_MYSQL_LOGIN = re.compile(rb"...\x01(....).....\0{19}....[^\0]*\0(.+)", re.DOTALL)
_MYSQL_WITH_DATABASE = 8
_MYSQL_SWITCH = re.compile(rb"...\0(?:\x02|\x03(?:\0\x01)?use\s+)`?([^`;\s]+)", re.DOTALL | re.IGNORECASE)
_REDIS_COMMAND = re.compile(rb"\*\d+\r\n\$\d+\r\n(\w+)\r\n(?:\$\d+\r\n(\d+)\r\n)?")
_REDIS_GREETINGS = frozenset({b"HELLO", b"AUTH", b"CLIENT", b"PING", b"INFO", b"QUIT"})


class Conversation:
    """What a client sends over one connection."""

    def __init__(self, server: str) -> None:
        self.server = server
        self.settled = False
        """Nothing more can be learnt from it."""
        self._protocol = ""
        self._current: str | None = None

    def database(self, message: bytes) -> str | None:
        """The database in which this message would act, if that is known."""
        if not self._protocol:
            self._greet(message)
        if self._protocol == "mysql" and (switch := _MYSQL_SWITCH.match(message)):
            self._current = _text(switch[1])
        if self._protocol == "redis":
            return self._redis(message)
        return self._current

    def _greet(self, message: bytes) -> None:
        if start := _POSTGRES_START.match(message):
            words = start[1].split(b"\0")
            fields = dict(zip(words[::2], words[1::2], strict=False))
            self._protocol, self._current = "postgres", _text(fields.get(b"database") or fields.get(b"user", b""))
        elif login := _MYSQL_LOGIN.match(message):
            self._protocol, rest = "mysql", login[2]
            if login[1][0] & _MYSQL_WITH_DATABASE:  # it follows the password's hash, whose length comes first
                self._current = _text(rest[1 + rest[0] :].partition(b"\0")[0]) or None
        elif _REDIS_COMMAND.match(message):
            self._protocol, self._current = "redis", "0"
        elif not _POSTGRES_ENCRYPTION.fullmatch(message):  # the server may decline it
            self.settled = True

    def _redis(self, message: bytes) -> str | None:
        acts = False
        for name, number in _REDIS_COMMAND.findall(message):
            if name.upper() == b"FLUSHALL":
                return "(all)"
            if name.upper() == b"SELECT":
                self._current = _text(number)
            acts |= name.upper() not in _REDIS_GREETINGS
        return self._current if acts else None


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
