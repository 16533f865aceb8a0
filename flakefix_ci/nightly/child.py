"""The child pipeline: a copy of the nightly job for each task, so that each has the tests' image and services."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.text import slug
from flakefix_ci.hosts.gitlab import Client
from flakefix_ci.hosts.gitlab.ci_yaml import dump
from flakefix_ci.hosts.gitlab.lint import lint_commit
from flakefix_ci.nightly.tasks import VARIABLE, Task

FILE = "pipeline.yml"
_DEFAULTS = ("image", "services", "cache", "before_script", "after_script")
"""These may also stand at the top of a configuration."""
_PLACEMENT = {"extends", "needs", "dependencies", "only", "except", "parallel", "resource_group", "rules", "when"}
_Config = dict[str, Any]


def own_job(client: Client, name: str) -> _Config:
    """A configuration that holds only the job of that name, as GitLab resolves it, under the key `job`."""
    ci = lint_commit(client, client.context.commit or client.context.default_branch).ci
    config = ci.config if ci else {}
    try:
        job = {key: value for key, value in config[name].items() if key not in _PLACEMENT and value is not None}
        default = {key: config[key] for key in _DEFAULTS if key in config} | (config.get("default") or {})
        job["script"]
    except (KeyError, TypeError, AttributeError):
        raise InfrastructureError(f"GitLab's CI Lint shows no job called {name!r} in this project.") from None
    return {"default": default, "variables": config.get("variables") or {}, "job": job}


def pipeline(own: _Config, tasks: Sequence[Task], closing: Task) -> str:
    def job(task: Task, **fields: object) -> _Config:
        return {**own["job"], "variables": {**own["job"].get("variables", {}), VARIABLE: task.pack()}, **fields}

    config = {key: own[key] for key in ("default", "variables") if own[key]} | {"stages": ["fix", "close"]}
    for number, task in enumerate(tasks, 1):
        config[f"flakefix:{task.kind} {number} {slug(task.tests[0])}"] = job(task, stage="fix", dependencies=[])
    # It gets the others' artifacts, and in them their results.
    config["flakefix:close"] = job(replace(closing, notes=closing.notes[:10]), stage="close", when="always")
    return _dump(config)


def idle(own: _Config | None) -> str:
    """GitLab fails a trigger job whose pipeline is empty."""
    job = {"script": ["echo No work is left for this pipeline."], "variables": {"GIT_STRATEGY": "none"}}
    where = own["default"] | own["job"] if own else {}
    return _dump({"flakefix:idle": job | {key: where[key] for key in ("image", "tags") if where.get(key)}})


def _dump(config: _Config) -> str:
    # Without rules of its own, a child pipeline gets no jobs in some kinds of parent.
    return dump({"workflow": {"rules": [{"when": "always"}]}} | config)
