import os

from flakefix_ci.secrets import untrusted_environment, withheld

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
