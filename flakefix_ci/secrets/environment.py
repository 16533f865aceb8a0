"""Which of our variables tests and project commands get."""

import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from flakefix_ci.secrets.names import looks_secret

_TEST_SERVICE = re.compile(
    r"""(TEST_)?(
      (POSTGRES|POSTGRESQL|MYSQL|MARIADB|MSSQL|ORACLE|MONGO|MONGODB|REDIS|VALKEY|RABBITMQ|AMQP|MINIO|NEO4J
       |CLICKHOUSE|ELASTIC|ELASTICSEARCH|OPENSEARCH|COUCHDB|DB|DATABASE)_.*
      | PG(PASSWORD|PASSFILE|SSL.*|_.*) | SA_PASSWORD
    )""",
    re.VERBOSE,
)
"""Variables by which tests usually reach a throwaway database or queue. Tests get them, and records do not."""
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
