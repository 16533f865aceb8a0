"""What is secret, who may see it, and how it is removed from whatever flakefix says or stores.

A secret is known by its value (from the environment, the settings or an .env file), by its shape, or by the name
of its field. A value that is also an ordinary word, such as `postgres` or a name in the project's code, is hidden
only where it stands as a password: hiding it elsewhere would spoil test ids and paths, and give it away besides.
"""

import base64
import html
import json
import operator
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from flakefix_ci.domain.patches import Patch

REDACTED = "[redacted]"

_Span = tuple[int, int]

# Names

_SECRET = re.compile(
    r"""(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY)(?![A-Z])
    | (?<![A-Z])(AUTH|AUTHORIZATION|CREDS|JWT|PAT|WEBHOOK|KUBECONFIG|NETRC)(?![A-Z])
    | _(KEY|PASS|PWD|KEY_ID|CONNECTION_STRING|CUSTOM_HEADERS)$
    | (API|ACCESS|PRIVATE|SSH|DEPLOY|SIGNING)_KEY""",
    re.VERBOSE,
)
# An app's fields are spelt more freely than variables, and hiding one too many costs little.
_SECRET_FIELD = re.compile(
    r"""PASS_?(WORD|WD|PHRASE|CODE|HASH) | SECRET(?!AR) | TOKEN(?!I[SZ]) | CREDENTIAL
    | (API|ACCESS|PRIV|PRIVATE|SSH|SIGNING|ENCRYPTION|MASTER|SESSION|AUTH|LICEN[CS]E)_?KEY
    | PWD?_?HASH | (RECOVERY|BACKUP|RESET|VERIFICATION|SECURITY)_?CODE | SESSION_?ID
    | (?<![A-Z])(PWD?|SALT|T?OTP|CVV|CVC|COOKIES?|BEARER|MNEMONIC)(?![A-Z]) | (?<![A-Z])PIN$""",
    re.VERBOSE,
)
_LOOKUP_KEY = re.compile(r"(SORT|FOREIGN|PROJECT|ISSUE|CACHE|PARTITION|PUBLIC|TRANSLATION)_KEY")
_MEASURE = re.compile(r"(?<![A-Z])(COUNT|LENGTH|TOTAL|USED|LIMIT|TTL|AT|IN|TOKENS)$")
_TEST_SERVICE = re.compile(
    r"""(TEST_)?(
      (POSTGRES|POSTGRESQL|MYSQL|MARIADB|MSSQL|ORACLE|MONGO|MONGODB|REDIS|VALKEY|RABBITMQ|AMQP|MINIO|NEO4J
       |CLICKHOUSE|ELASTIC|ELASTICSEARCH|OPENSEARCH|COUCHDB|DB|DATABASE)_.*
      | PG(PASSWORD|PASSFILE|SSL.*|_.*) | SA_PASSWORD
    )""",
    re.VERBOSE,
)
"""Variables by which tests usually reach a throwaway database or queue. Tests get them, and records do not."""


def looks_secret(variable: str) -> bool:
    return _SECRET.search(variable.upper()) is not None


def is_secret_field(name: str) -> bool:
    """For a name in data or code, in any spelling: `secretKey`, `secret-key`, `SECRETKEY`."""
    words = _words(name)
    return bool(_SECRET_FIELD.search(words) or (looks_secret(words) and not _LOOKUP_KEY.fullmatch(words)))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).strip("_").upper()


# The environment of tests

_NEVER_PASSED = re.compile(
    r"""(FLAKEFIX|ANTHROPIC|CLAUDE)_.* | AWS_BEARER_TOKEN_BEDROCK
    | CI_(JOB_TOKEN|JOB_JWT.*|BUILD_TOKEN|REPOSITORY_URL|(REGISTRY|DEPLOY|DEPENDENCY_PROXY)_(PASSWORD|TOKEN))
    | (GITLAB|GL)_(.*_)?TOKEN
    # These would point a test's git at the user's repository, or lend it credentials.
    | GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|SHALLOW_FILE|GRAFT_FILE|ASKPASS
          |OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|CONFIG|CONFIG_(PARAMETERS|COUNT|KEY_.*|VALUE_.*))
    # Bytecode kept outside the sandbox would outlive the source that it was made from.
    | PYTHONPYCACHEPREFIX""",
    re.VERBOSE,
)
_WEB_LOGIN = re.compile(r"https?://[^/\s@]+@")


def untrusted_environment(pass_env: Collection[str] = ()) -> dict[str, str]:
    """Our environment without its secrets, for tests and project commands. `pass_env` holds globs to admit."""
    return {name: value for name, value in _passable().items() if not _is_withheld(name, value, pass_env)}


def withheld(pass_env: Collection[str] = ()) -> list[str]:
    """The variables that tests do not get, but would if `pass_env` named them."""
    return sorted(name for name, value in _passable().items() if _is_withheld(name, value, pass_env))


def _passable() -> dict[str, str]:
    """Leaves out our own credentials, under whatever name and inside whatever URL."""
    environ = dict(os.environ)
    ours = [
        value
        for name, value in environ.items()
        if _NEVER_PASSED.fullmatch(name) and looks_secret(name) and len(value) >= 8
    ]
    return {
        name: value
        for name, value in environ.items()
        if not _NEVER_PASSED.fullmatch(name) and not any(secret in value for secret in ours)
    }


def _is_withheld(name: str, value: str, pass_env: Collection[str]) -> bool:
    if _TEST_SERVICE.fullmatch(name.upper()) or any(fnmatchcase(name, glob) for glob in pass_env):
        return False
    return looks_secret(name) or _WEB_LOGIN.search(value) is not None


# Values

_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*+:([^\s/]+)@|://[^\s/:@]*+:(?!\d+/)([^\s@]+)@")
_SETTING = re.compile(
    r"""(?<![\w.-])(?: --([\w-]{1,80}+)[ ]+(?!-) | ([\w.-]{1,80}+)(?:=|[ \t]+=[ \t]*) )
    (?=( (?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")+ | [^\s'"]\S* ))""",
    re.VERBOSE,
)
_JSON_SETTING = re.compile(r'"([\w.-]{1,80})": ?"([^"]+)"')
_NAME_LIKE = re.compile(r"[\w ./:-]+")
_LONG_WORD = re.compile(r"[A-Za-z0-9+=]{20,}")
_MAX_ENV_FILE = 100_000


@dataclass
class _Known:
    values: frozenset[str] = frozenset()
    """Secrets from elsewhere than the environment."""
    public: dict[Path, Callable[[str], bool]] = field(default_factory=dict)
    exact: set[str] = field(default_factory=set)


_known = _Known()


def learn(source: object) -> None:
    """Take note of the secrets in a shell line, a command (a tuple of words), or a table or list of settings."""
    if isinstance(source, str):
        _known.values |= set(_embedded(source))
    elif isinstance(source, Mapping | list):
        for each in source.values() if isinstance(source, Mapping) else source:
            learn(each)
    elif isinstance(source, tuple):
        for previous, word in pairwise(map(str, ("", *source))):
            learn(word)
            # A command's word needs no quotes, so a value runs to its end, unless the word is a shell line.
            name, _, value = word.partition("=")
            if re.fullmatch(r"[\w.-]+", name) and not re.fullmatch(r"-\w*c|--reset", previous):
                _known.values |= set(_in_variable(_words(name), value))
            if re.fullmatch(r"--[\w-]+", previous) and not word.startswith("-"):
                _known.values |= set(_in_variable(_words(previous), word))


def learn_env_file(path: Path) -> None:
    """Tests can load such a file, and print what it holds."""
    if ".env" in path.name and os.path.isfile(path) and os.access(path, os.R_OK):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            learn(file.read(_MAX_ENV_FILE))


def add_public(place: Path, spells: Callable[[str], bool]) -> None:
    """`spells` says whether a text is there for all to read, as in a project's committed code, paths or branches."""
    _known.public[place] = cache(spells)


def keep_exact(names: Iterable[str]) -> None:
    """Names, such as test ids, in which a made-up password or token must stay. A real one still goes."""
    values = _values()
    _known.exact.update([name for name in names if _spans(name, values)])


def _values() -> frozenset[str]:
    return _in_environment(tuple(os.environ.items())) | _known.values


@lru_cache(maxsize=1)
def _in_environment(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(each for name, value in variables for each in _in_variable(name, value))


def _in_variable(name: str, value: str) -> Iterator[str]:
    value = value.strip()
    if value and looks_secret(name) and not _is_file(value):
        yield value
        yield from filter(_is_random, _LONG_WORD.findall(value))
    yield from _embedded(value)


def _embedded(text: str) -> Iterator[str]:
    """Passwords in URLs, and what a DSN, a command or JSON gives to secret names."""
    given = [plain or with_slash for plain, with_slash in _PASSWORD_IN_URL.findall(text)]
    given += [value for name, value in _JSON_SETTING.findall(text) if looks_secret(_words(name))]
    for flag, name, value in _SETTING.findall(text):
        if not (looks_secret(_words(flag or name)) or name in ("pwd", "Pwd")):
            continue
        if value[0] in "'\"":
            given += [value[1:-1], re.sub(r"\\(.)", r"\1", value[1:-1])]
        else:  # A semicolon or an ampersand may end it, or be part of it.
            given.append(re.split(r"""[;&]\w+=|[;&,'"]+$""", value)[0])
    for value in given:
        if value and not re.fullmatch(r"\$\{?[A-Z_]+\}?|\$\(.*", value) and not _is_file(value):
            yield from (value, unquote(value))


def _is_file(value: str) -> bool:
    return "/" in value and os.path.exists(value)


def _is_random(word: str) -> bool:
    return len(re.findall(r"\d+", word)) > 2


def _is_ordinary(text: str) -> bool:
    """Whether others have reason to write it: it is too short to tell, or our code or the project's spells it."""
    if len(text) < 4 or (text.isdecimal() and len(text) < 8):
        return True
    if _is_random(text) or not _NAME_LIKE.fullmatch(text):
        return False
    return text in _own_code() or _is_public(text)


def _is_public(text: str) -> bool:
    return any(spells(text) for spells in _known.public.values())


@cache
def _own_code() -> str:
    """It spells each key, outcome, marker and trailer that we write, and most default passwords."""
    return "\n".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.rglob("*.py"))


@cache
def _spellings(value: str) -> frozenset[str]:
    def escaped(text: str) -> set[str]:
        in_json = (json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False))
        return {text, *in_json, repr(text)[1:-1], repr(f'{text}"')[1:-2], repr(raw(text))[2:-1]}

    def raw(text: str) -> bytes:
        return text.encode(errors="replace")

    in_urls = {quote(raw(value)), quote(raw(value), safe=""), quote_plus(raw(value))}
    in_urls |= {re.sub("%..", lambda code: code[0].lower(), each) for each in in_urls}
    in_markup = {html.escape(value), html.escape(value).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")}
    quoted = {value.replace("'", "''"), value.replace("'", "'\"'\"'")}
    encoded = {base64.b64encode(raw(value)).decode().rstrip("=")} if len(value) >= 8 else set()
    twice = {again for once in escaped(value) for again in escaped(once)}
    return frozenset(twice | in_urls | in_markup | quoted | encoded)


# Finding them in text

# No pattern matches a quote or half an escape, so that JSON stays valid when it is redacted.
_TOKEN = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=[0-9]m))(?:  # also just after an escaped line end or a colour code
      gl(?:pat|cbt|dt|rt|rtr|ptt|ft|imt|agent|oas|soat|ffct|wt)-[\w-]{16,}(?:\.[\w-]+)*
    | sk-(?:ant|proj)-[\w-]{16,}
    | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,}
    | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35}
    | xox[abeprs]-[\w-]{16,} | pypi-AgE[\w-]{30,} | npm_[A-Za-z0-9]{36}
    | (?<![_-])eyJ[\w-]{8,2000}+\.eyJ[\w-]{8,}+\.[\w-]*
    )
    | -----BEGIN[A-Z ]{1,20}PRIVATE\ KEY-----(?:[A-Za-z0-9+/=\s]|\\[rn])*+(?:-----END[A-Z ]{1,20}PRIVATE\ KEY-----)?""",
    re.VERBOSE | re.ASCII,
)
_URL_PASSWORD = re.compile(r"""(://[^\s/:@"'\\]*+:)[^\s/"'\\]+(?=@)""")
_HEADER = re.compile(
    r"((?:authorization: {0,3}(?:bearer|basic|token) |(?:private-token|job-token|x-api-key): {0,3}))[\w.+/=~-]{8,}",
    re.IGNORECASE,
)
_BEFORE_PASSWORD = re.compile(
    r"""(?:pass(?:word|wd)?|pwd)[\\"'\]]{0,3}(?: ?[=:] ?|(?<=--password) )[\\"']{0,3}\Z""", re.I
)
_WORD_START = re.compile(r"(?<![^\W_])|(?<=\\[nt])|(?<=\[\dm)|(?<=\d\dm)|(?<=%[\dA-F]{2})")
_WORD_END = re.compile(r"(?![^\W_])")
_ELLIPSES = ("...", "…")
_TELLING = 8
"""So many characters of a secret are hidden wherever they stand."""


def _shapes(text: str, values: Collection[str]) -> Iterator[_Span]:
    """What its form or its place shows to be a secret."""
    yield from (found.span() for found in _TOKEN.finditer(text))
    for pattern in (_URL_PASSWORD, _HEADER):
        yield from ((found.end(1), found.end()) for found in pattern.finditer(text))
    for value in values:
        for start in _places(text, value):
            if _BEFORE_PASSWORD.search(text, max(0, start - 20), start) and _WORD_END.match(text, start + len(value)):
                yield start, start + len(value)


def _whole(text: str, value: str) -> Iterator[_Span]:
    for spelling in _spellings(value):
        for start in _places(text, spelling):
            end = start + len(spelling)
            stands_out = len(value) >= _TELLING or (_WORD_START.match(text, start) and _WORD_END.match(text, end))
            if stands_out and not _is_ordinary(value):
                yield start, end


def _pieces(text: str, value: str) -> Iterator[_Span]:
    """What is left of a value that was cut short or split, as runners do with long values and we with long output."""
    if len(value) < 6 or len(value) > 200 or "://" in value:  # The secret parts of a long one are values too.
        return
    for spelling in _spellings(value):
        for start, end in _shared(text, spelling):
            piece = text[start:end]
            core = re.sub(r"^[\W_]+|[\W_]+$", "", piece)
            head = spelling.startswith(piece) and _WORD_START.match(text, start)
            tail = spelling.endswith(piece) and _WORD_END.match(text, end)
            cut = (head and text.startswith(_ELLIPSES, end)) or (tail and text.endswith(_ELLIPSES, 0, start))
            alone = (head and _WORD_END.match(text, end)) or (tail and _WORD_START.match(text, start))
            telling = cut or ((alone or len(piece) >= _TELLING) and not _is_ordinary(core))
            if telling and not _is_ordinary(value):
                yield start, end


def _shared(text: str, secret: str) -> Iterator[_Span]:
    """Each stretch of the text that is an end of the secret (3 characters or more) or a part of it (7 or more)."""
    seeds = [(0, 3), (len(secret) - 3, 3), *((offset, 4) for offset in range(4, len(secret) - 3, 4))]
    for offset, size in seeds:
        for place in _places(text, secret[offset : offset + size]):
            before = _agreement(text[max(0, place - offset) : place][::-1], secret[:offset][::-1])
            yield place - before, place + _agreement(text[place : place + len(secret)], secret[offset:])


def _agreement(one: str, other: str) -> int:
    """The length of their common start."""
    return len(list(takewhile(bool, map(operator.eq, one, other))))


def _places(text: str, part: str) -> Iterator[int]:
    place = text.find(part)
    while place >= 0:
        yield place
        place = text.find(part, place + 1)


def _spans(text: str, values: Collection[str]) -> list[_Span]:
    exact = [(start, start + len(name)) for name in (REDACTED, *_known.exact) for start in _places(text, name)]

    def is_exact(span: _Span) -> bool:
        return any(start <= span[0] and span[1] <= end for start, end in exact)

    known = (span for value in values for find in (_whole, _pieces) for span in find(text, value))
    spans = [span for span in known if not (is_exact(span) and _is_public(text[slice(*span)]))]
    return _merged([*spans, *(span for span in _shapes(text, values) if not is_exact(span))])


def _merged(spans: Iterable[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _around(text: str, spans: list[_Span]) -> list[str]:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


# Removing them


def redact(text: str) -> str:
    """The text without known secrets or pieces of them, well-known kinds of token, and passwords in URLs."""
    return REDACTED.join(_around(text, _spans(text, _values())))


def redact_data(data: Any) -> Any:
    """The same for a value in JSON's types. A `diff` in it still applies."""
    values = _values()

    def clean(each: Any, key: str = "") -> Any:
        if isinstance(each, dict):
            return {clean(name): clean(inner, name) for name, inner in each.items()}
        if isinstance(each, list | tuple):
            return [clean(inner) for inner in each]
        if not isinstance(each, str):
            return each
        if key == "diff" and each.startswith("diff --git "):
            return redact_diff(each)
        return REDACTED.join(_around(each, _spans(each, values)))

    return clean(data)


def redact_diff(diff: str) -> str:
    """The diff without the secrets that it adds. Any patch for which `adds_secret` is false comes back exact.

    Shapes do not count here, since tests are full of made-up passwords and tokens.
    """
    return redact_file(diff, "\n".join(line for line in diff.split("\n") if not line.startswith("+")))


def redact_file(text: str, spared: str = "") -> str:
    """The text without the known secrets that neither `spared` nor the project's code holds, and otherwise exact."""
    spans = (span for value in _added(text, spared) for span in _whole(text, value))
    return REDACTED.join(_around(text, _merged(spans)))


def adds_secret(patch: Patch) -> str | None:
    """The first file into which the patch writes a secret that the project's code does not hold already."""
    for edit in patch.edits:
        old, new = (Counter((each or b"").decode(errors="replace").split("\n")) for each in (edit.before, edit.after))
        if _added("\n".join(new - old), "\n".join(old - new)):
            return edit.path
    return None


def _added(new: str, old: str) -> list[str]:
    found = (value for value in _values() if any(_whole(new, value)))
    return [value for value in found if not any(_whole(old, value)) and not _is_public(value)]


def shell_line(words: Iterable[str]) -> str:
    """The words as a line for a shell, with a variable in place of each secret."""
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    name, equals, value = word.partition("=")
    spans = _spans(word, _values())
    if equals and name.isidentifier() and not (spans and " " in value and value not in _values()):
        return f'{name}="${name}"' if spans else f"{name}={shlex.quote(value)}"
    if not spans:
        return shlex.quote(word)
    holders = {held: variable for variable, held in os.environ.items()}
    if word in holders:
        return f'"${holders[word]}"'
    *leads, last = _around(word, spans)
    line = ""
    for lead, (start, end) in zip(leads, spans, strict=True):
        assigned_to = re.search(r"\b([A-Z][A-Z_\d]*)=['\"]?\Z", lead)
        variable = holders.get(word[start:end]) or (assigned_to[1] if assigned_to else "PASSWORD")
        line += f'{shlex.quote(lead) if lead else ""}"${variable}"'
    return line + (shlex.quote(last) if last else "")


# Secrets that only the name of their field gives away

# A quoted value; or a bare one with a digit, which tells it from the name of a variable or a type.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]{1,80}+)["'`]?\]?[ \t]*(?::[ \t]*\w+[ \t]*=|:=|=>|[:=])[ \t]*
    (?:["']([^\s"']{6,200})["'] | (?=[\w+/=@!#%^&*-]{0,200}\d)([\w+/=@!#%^&*-]{6,200}+)(?![(\[]|\.\w))""",
    re.VERBOSE,
)
_FIELDS_IN_TEXT = tuple(
    re.compile(pattern)
    for pattern in (
        r'"([\w .-]{1,80}+)"\s*:\s*(?=(?:"((?:[^"\\\n]|\\.)++)|(\[[^\]]*+\]|\{[^}]*+\})))',
        r'\\"([\w .-]{1,80}+)\\"\s*:\s*(?=(?:\\"((?:[^"\\\n]|\\[^"])++)|(\[[^\]]*+\]|\{[^}]*+\})))',
        r"(?<![\w.-])([\w.-]{1,80}+)'?\s*(?::|=>?)\s*(?=(?:'([^'\n]++)'|\"([^\"\n]++)\"))",
        r"(?<![\w.-])([\w.-]{1,80}+)=(?=([^\s&;\"'<\[]++))",
        r"(?<![\w.-])((?:[A-Za-z]{1,20} )?[\w.-]{1,80}+): +(?=(?=\S{0,200}\d)([^\s\"'\[]\S{5,}+))",
        r"<([\w:.-]{1,80}+)[^<>]{0,200}>(?=([^<]++)</\1>)",
        r'name="([^"]{1,80})"[^<>]{0,200}? (?:value|content)="(?=([^"]++))',
    )
)


def redact_fields(data: Any, name: str = "") -> Any:
    """An app's JSON or text without what its secret fields hold. `name` is that of the field which holds `data`."""
    hidden = is_secret_field(name)
    if isinstance(data, dict):
        # As in {"name": "apiKey", "value": ...}.
        label = next((data[key] for key in ("name", "key") if isinstance(data.get(key), str)), "")
        names = {key: name for key, each in data.items() if hidden and isinstance(each, str | list | dict)}
        if is_secret_field(label):
            names["value"] = label
        return {key: redact_fields(each, names.get(key) or key) for key, each in data.items()}
    if isinstance(data, list):
        return [redact_fields(each, name) for each in data]
    if not isinstance(data, str):
        is_number = isinstance(data, int | float) and not isinstance(data, bool)
        return REDACTED if hidden and is_number and not _MEASURE.search(_words(name)) else data
    if hidden:
        return REDACTED
    fields = (found for pattern in _FIELDS_IN_TEXT for found in pattern.finditer(data) if is_secret_field(found[1]))
    return REDACTED.join(_around(data, _merged(found.span(found.lastindex or 0) for found in fields)))


def assigned(code: str) -> set[str]:
    """The values that the code gives to names such as `api_key`."""
    return {in_quotes or bare for name, in_quotes, bare in _ASSIGNMENT.findall(code) if is_secret_field(name)}


class Screen:
    """Keeps a diff's secrets out of the knowledge repository, which more people may read than the code."""

    def __init__(self, sources: Iterable[str], commits: Iterable[str]) -> None:
        """`sources` is all that changed, with the files that no model is shown."""
        self._assigned = sorted({value for text in sources for value in assigned(text)}, key=len, reverse=True)
        self._commits = frozenset(commits)

    def clean(self, text: str) -> str:
        """For a prompt."""
        for value in self._assigned:
            text = text.replace(value, REDACTED)
        return redact(text)

    def passes(self, text: str) -> bool:
        """For what a model wrote. It errs towards refusing."""
        random = any(map(_is_random, set(_LONG_WORD.findall(text)) - self._commits))
        return not (random or assigned(text) or REDACTED in self.clean(text))
