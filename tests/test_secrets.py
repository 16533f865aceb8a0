import html
import json
import os
import re
import shlex
import subprocess
from urllib.parse import quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci import secrets
from flakefix_ci.config import load_settings
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.journal import Journal
from flakefix_ci.repair.agents.checkout import open_checkout
from flakefix_ci.secrets import redact, untrusted_environment, withheld
from flakefix_ci.workspace import Repository
from tests.support.projects import make_project

OURS = {
    "FLAKEFIX_GITLAB_TOKEN": "dummy-access-token",
    "FLAKEFIX_GREENS": "3",
    "ANTHROPIC_API_KEY": "dummy-model-key",
    "CLAUDE_CODE_OAUTH_TOKEN": "dummy-login",
    "GITLAB_TOKEN": "x",
    "CI_JOB_TOKEN": "dummy-job-token",
    "CI_REGISTRY_PASSWORD": "x",
    "CI_DEPLOY_PASSWORD": "x",
    "CI_REPOSITORY_URL": "x",
    "PIP_EXTRA_INDEX_URL": "https://gitlab-ci-token:dummy-job-token@gitlab.example.com/simple",
    "ALIAS": "dummy-model-key",
    "GIT_DIR": "x",
    "GIT_INDEX_FILE": "x",
    "GIT_CONFIG_VALUE_0": "x",
}
THEIRS = {
    "AWS_ACCESS_KEY_ID": "x",
    "AWS_SECRET_ACCESS_KEY": "x",
    "GOOGLE_APPLICATION_CREDENTIALS": "x",
    "NPM_TOKEN": "x",
    "SSH_AUTH_SOCK": "x",
    "STRIPE_KEY": "x",
    "MIRROR": "https://user:password@example.com",
    "smtp_password": "x",
}
HARMLESS = dict.fromkeys(
    ["PATH", "PWD", "CI", "CI_COMMIT_AUTHOR", "TOKENIZERS_PARALLELISM", "POSTGRES_PASSWORD", "PGPASSWORD", "MYSQL_PWD"],
    "x",
) | {"DATABASE_URL": "postgresql://user:password@db/test", "CELERY_BROKER": "amqp://guest:guest@queue"}


def test_secrets_are_kept_from_tests(monkeypatch):
    monkeypatch.setattr(os, "environ", OURS | THEIRS | HARMLESS)
    assert untrusted_environment() == HARMLESS
    assert withheld() == sorted(THEIRS)


def test_pass_env_admits_the_projects_secrets_but_never_ours(monkeypatch):
    monkeypatch.setattr(os, "environ", OURS | THEIRS | HARMLESS)
    assert untrusted_environment(["*"]) == THEIRS | HARMLESS
    assert set(THEIRS) - set(withheld(["AWS_*"])) == {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}


PASSWORD = "Zq7/v'K\"9 é@x\\Lw4-pR2m"
QUICK = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@pytest.mark.parametrize(
    "spell", [str, repr, json.dumps, quote_plus, html.escape, shlex.quote, lambda text: repr(json.dumps(text).encode())]
)
@pytest.mark.parametrize(
    "variable",
    [
        {"PGPASSWORD": PASSWORD},
        {"DATABASE_URL": f"postgresql://app:{quote_plus(PASSWORD).replace('+', '%20')}@db/shop"},
        {"DSN": "host=db password='" + PASSWORD.replace("\\", "\\\\").replace("'", "\\'") + "' user=app"},
    ],
)
def test_a_services_password_reaches_tests_and_no_text(monkeypatch, variable, spell):
    monkeypatch.setattr(os, "environ", variable)
    assert untrusted_environment() == variable
    assert re.fullmatch(r"got [b'\"]*\[redacted\]['\"]* here", redact(f"got {spell(PASSWORD)} here"))


@QUICK
@given(st.integers(3, 17), st.integers(3, 17), st.sampled_from(["...", "…", "\n...\n", "\nE   - ", "'\n '"]))
def test_no_telling_piece_outlives_a_cut(head, tail, cut):
    secret = "Xk4qZ8wv2Rj7Tn5bHy"
    secrets.learn(f"DB_PASSWORD={secret} pytest")
    left = redact(f"dsn={secret[:head]}{cut}{secret[-tail:]} port=1")
    assert left.startswith("dsn=") and left.endswith(" port=1")
    assert not any(secret[at : at + 4] in left for at in range(len(secret) - 3))


@pytest.mark.parametrize(
    "source",
    [
        ("DB_PASSWORD=plum tree 42", "pytest"),
        ("pytest", "--db-password", "plum tree 42"),
        ("sh", "-c", "PGPASSWORD='plum tree 42' pytest, psql"),
        ("mvn", "-Ddb.password=plum tree 42"),
        {"suite": [{"reset": "PGPASSWORD='plum tree 42' psql"}]},
        "pytest --db 'postgres://app:plum%20tree%2042@db'",
    ],
)
def test_secrets_are_learnt_from_commands_and_settings(source):
    secrets.learn(source)
    assert redact("pytest, psql and plum tree 42") == "pytest, psql and [redacted]"


def test_a_common_word_is_hidden_only_as_a_password(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PGPASSWORD": "postgres", "REDIS_PASSWORD": "k9x2z"})
    text = "postgres://postgres:{0}@db user=postgres password={0} {{'PASSWORD': '{0}'}} test_postgres {1} ak9x2zb"
    assert redact(text.format("postgres", "k9x2z")) == text.format("[redacted]", "[redacted]")


@pytest.mark.parametrize("value", ["test_freight", "warehouse", "flakefix", "Flakefix-Test", "verified", "attempts"])
def test_what_code_spells_stays_exact(tmp_path, monkeypatch, value):
    files = {"warehouse/test_a.py": "def test_freight_rate(): ...", ".gitlab-ci.yml": "DB_PASSWORD: quince-jelly"}
    Repository.open(make_project(tmp_path, files))
    monkeypatch.setenv("SONAR_PROJECT_KEY", value)
    monkeypatch.setenv("DB_PASSWORD", "quince-jelly")
    data = {"attempts": ["verified", "Flakefix-Test: warehouse/test_a.py::test_freight_rate", "flakefix/x"]}
    assert secrets.redact_data(data | {"log": "quince-jelly"}) == data | {"log": "[redacted]"}


def test_the_names_of_a_run_and_its_branch_stay_exact(tmp_path, monkeypatch):
    monkeypatch.setenv("SONAR_PROJECT_KEY", "freight-rate")
    journal = Journal.create(tmp_path, "test-freight-rate-0a1b2c")
    text = f"flakefix/test-freight-rate-0a1b2c {journal.run_dir}"
    assert redact(text) == text


def test_agents_read_committed_settings_without_their_password(tmp_path):
    files = {".flakefix.toml": 'command = "DB_PASSWORD=quince-jelly pytest"', "test_a.py": "x = 'db://u:made-up@h'"}
    repository = Repository.open(make_project(tmp_path, files))
    load_settings(tmp_path, environ={})
    with open_checkout(repository, repository.head()) as checkout:
        seen = {name: (checkout.root / name).read_text() for name in files}
        assert seen == files | {".flakefix.toml": 'command = "DB_PASSWORD=[redacted] pytest"'}
        (checkout.root / ".flakefix.toml").write_text("edited")
        assert not checkout.changes().edits


def test_pieces_of_a_secret_that_are_words_or_addresses_stay(monkeypatch):
    variables = {"DB_PASSWORD": "my-database-password", "AUTH_URL": "https://gitlab.example.com/oauth"}
    monkeypatch.setattr(os, "environ", variables | {"SSH_AUTH_SOCK": os.getcwd()})
    text = f"test_database asks https://gitlab.example.com/shop for a password in {os.getcwd()}"
    assert redact(text) == text


def test_a_test_id_keeps_a_made_up_password_but_no_real_one(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "Xk4qZ8wv2R")
    ids = ["test_url[db://u:made-up@h]", "test_url[db://u:Xk4qZ8wv2R@h]"]
    secrets.keep_exact(ids)
    assert list(map(redact, ids)) == [ids[0], "test_url[db://u:[redacted]@h]"]


def test_a_shell_line_names_variables_and_gives_the_same_words():
    variables = {"DB_PASSWORD": "Xk4q Z8'wv", "PGPASSWORD": "postgres", "URL": "db://u:Tn5bHy7@h"}
    words = [*map("=".join, variables.items()), "A=b c", "--dsn=password=Xk4q Z8'wv", "PGPASSWORD=postgres psql -q"]
    secrets.learn(("DB_PASSWORD=Xk4q Z8'wv", "PGPASSWORD=postgres"))
    line = secrets.shell_line(words)
    assert redact(line) == line and not re.search("Xk4q|postgres|Tn5b", line)
    env = variables | {"PASSWORD": variables["DB_PASSWORD"]}
    assert (
        subprocess.check_output(["/bin/sh", "-c", f"printf '%s\\n' {line}"], env=env, text=True).splitlines() == words
    )


def test_a_patch_may_move_a_secret_but_not_add_one(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "Xk4qZ8wv2R")
    line = b"connect('Xk4qZ8wv2R')\n"
    assert secrets.adds_secret(Patch((Edit("a.py", b"", line),))) == "a.py"
    assert secrets.adds_secret(Patch((Edit("a.py", line, b"if x:\n  " + line),))) is None
    moved = f"-{line.decode()}+  {line.decode()}"
    assert secrets.redact_diff(moved) == moved


@pytest.mark.parametrize(
    "name",
    ["secretKey", "SECRETKEY", "private-key", "privatekey", "PasswordHash", "password_digest", "APIKey", "db.pwd"],
)
def test_a_secret_field_is_hidden_in_any_spelling_and_format(name):
    value = "abc123xyz"
    as_json = json.dumps({name: value})
    forms = [
        {"user": {name: value}},
        {name: [value]},
        {name: {"n": value}},
        {name: 123},
        {"name": name, "value": value},
    ]
    forms += [as_json, json.dumps(as_json), repr({name: value}), f"a=1&{name}={value}", f"{name}: {value}"]
    for form in (*forms, f"<{name}>{value}</{name}>", f'<input name="{name}" value="{value}">'):
        assert "123" not in str(secrets.redact_fields(form)), form


def test_other_fields_stay():
    data = {"key": "A-1", "sortKey": "x", "author": "y", "secretary": "z", "hasPassword": True, "tokenCount": 3}
    assert secrets.redact_fields(data) == data
    assert secrets.redact_fields(json.dumps(data)) == json.dumps(data)
