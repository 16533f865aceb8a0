"""Which names of variables and fields speak of a secret."""

import re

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


def looks_secret(variable: str) -> bool:
    return _SECRET.search(variable.upper()) is not None


def is_secret_field(name: str) -> bool:
    """For a name in data or code, in any spelling: `secretKey`, `secret-key`, `SECRETKEY`."""
    words = name_words(name)
    return bool(_SECRET_FIELD.search(words) or (looks_secret(words) and not _LOOKUP_KEY.fullmatch(words)))


def name_words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).strip("_").upper()
