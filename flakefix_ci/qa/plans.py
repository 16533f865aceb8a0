"""The flows to test: written by hand, or by a model from the digest and then kept for that commit."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jsonschema
import yaml

from flakefix_ci.agents import AgentPool, Task, quoted
from flakefix_ci.config import Role
from flakefix_ci.domain.errors import UsageError, refuse_newer
from flakefix_ci.domain.text import one_line
from flakefix_ci.journal import plain
from flakefix_ci.qa.memory import Memory
from flakefix_ci.qa.recon import Digest
from flakefix_ci.resources import resource
from flakefix_ci.secrets import redact_data

VERSION = 1
MAX_FILE_BYTES = 200_000
PRIORITIES = ("high", "medium", "low")
_DIGEST_LIMIT = 60_000


@dataclass(frozen=True)
class Flow:
    id: str
    title: str
    steps: tuple[str, ...]
    assertions: Mapping[str, str]
    """By name. The flow passes only if each was checked."""
    edge_cases: Mapping[str, str] = field(default_factory=dict)
    priority: str = "medium"
    reason: str = ""
    routes: tuple[str, ...] = ()
    signed_in: bool = True

    @property
    def goals(self) -> dict[str, str]:
        return {**self.edge_cases, **self.assertions}


@dataclass(frozen=True)
class Plan:
    flows: tuple[Flow, ...] = ()
    problem: str = ""
    """Why there are no flows."""

    @classmethod
    def of(cls, document: Any) -> Self:
        """Raises ValueError, saying what is wrong where."""
        validator = jsonschema.Draft7Validator(json.loads(resource("schemas", "qa-plan.schema.json").read_bytes()))
        if error := jsonschema.exceptions.best_match(validator.iter_errors(document)):
            raise ValueError(f"at {error.json_path}, {one_line(error.message)}")
        flows = [
            Flow(**each | {"steps": tuple(each["steps"]), "routes": tuple(each.get("routes", ()))})
            for each in document["flows"]
        ]
        for index, flow in enumerate(flows):
            if any(flow.id == other.id for other in flows[:index]):
                raise ValueError(f"two flows have the id {flow.id}")
        return cls(tuple(sorted(flows, key=lambda flow: PRIORITIES.index(flow.priority))))

    def as_json(self) -> dict[str, Any]:
        return {"version": VERSION, "flows": plain(self.flows)}


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few lines of aliases can stand for gigabytes.
        if self.check_event(yaml.AliasEvent):
            raise ValueError("it uses a YAML alias, and plans must be written out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_plan(path: Path) -> Plan:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        document = json.loads(text) if path.suffix.lower() == ".json" else yaml.load(text, _Loader)
        refuse_newer(document, VERSION, f"The plan {path}")
        return Plan.of(document)
    except OSError as error:
        raise UsageError(f"Cannot read the plan {path}: {error.strerror}. Check `qa.plan`.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"The plan {path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"The plan {path} is not valid: {error}. docs/qa.md shows the form.") from error


def make_plan(
    digest: Digest, commit: str, pool: AgentPool, role: Role, memory: Memory, *, refresh: bool = False
) -> Plan:
    """A plan without flows is never kept, so the next run tries again."""
    text = digest.as_text(_DIGEST_LIMIT)
    # The digest is in the name too, since uncommitted work may have changed the routes.
    path = memory.folder / f"plan-{commit[:12]}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}.json"
    if not refresh and (kept := _kept(path)):
        return kept
    if not digest.routes:
        return Plan(problem="Recon found no routes. Set `qa.folder` to the app's source, or write a plan by hand.")
    parts = [quoted("digest", text, _DIGEST_LIMIT)]
    if earlier := _kept(memory.folder / "plan.json"):
        parts.append(quoted("earlier plan", json.dumps(earlier.as_json()), _DIGEST_LIMIT))
    # No tools: a file of the project's, such as its seed data, may hold the password.
    answer = pool.run(Task("qa-planner", "\n\n".join(parts), replace(role, tools=()), schema="qa-plan"))
    if answer.status in ("no-access", "unavailable"):
        answer.require()
    if answer.value is None:
        return Plan(problem=answer.detail)
    try:
        plan = Plan.of(answer.value)
    except ValueError as error:
        return Plan(problem=f"The model's plan is not valid: {error}. Try again, or write one by hand.")
    if not plan.flows:
        return Plan(problem="The model found no flow to test. Write a plan by hand.")
    for name in (path.name, "plan.json"):
        memory.keep(name, json.dumps(redact_data(plan.as_json()), indent=2) + "\n")
    return plan


def _kept(path: Path) -> Plan | None:
    with suppress(UsageError):
        if (plan := read_plan(path)).flows:
            return plan
    return None
