"""A QA run's result as one document, and that document as JSON, HTML and JUnit."""

import base64
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import jsonschema
import junitparser

from flakefix_ci.domain.errors import UsageError, refuse_newer
from flakefix_ci.domain.text import printable
from flakefix_ci.journal import Journal, plain
from flakefix_ci.qa.commands import STDIN, replay_command
from flakefix_ci.qa.findings import SEVERITIES, Finding, FlowResult, Verdict, worst
from flakefix_ci.qa.instructions import by_hand, describe, instructions
from flakefix_ci.qa.keeping import Kept
from flakefix_ci.qa.project import Project
from flakefix_ci.qa.screens import Screen
from flakefix_ci.qa.steps import ACTIONS, arguments
from flakefix_ci.report import html
from flakefix_ci.resources import resource
from flakefix_ci.secrets import redact_data

VERSION = 1
JSON, HTML, JUNIT = "qa.json", "report.html", "junit.xml"
_MAX_REPORT_BYTES = 50_000_000
Document = dict[str, Any]


@dataclass
class Results:
    """Filled in as a run goes, so that whatever stops it, what it had learnt is reported."""

    url: str
    commit: str
    flows: list[FlowResult] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    """The plan's flows whose turn it was not."""
    screens: list[Screen] = field(default_factory=list)
    kept: dict[str, Kept] = field(default_factory=dict)
    issues: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """What should have been done and was not, beside the flows. Each rules out a pass."""
    notes: list[str] = field(default_factory=list)
    cost_usd: float = 0.0

    @property
    def verdict(self) -> Verdict:
        flows = worst(each.verdict for each in self.flows)
        return worst((flows, "incomplete")) if self.gaps else flows


def document(results: Results, project: Project) -> Document:
    findings = [
        {
            "key": finding.key,
            **plain(finding),
            "instructions": instructions(finding.steps, project.settings.qa, signed_in=each.flow.signed_in),
            "signed_in": each.flow.signed_in,
            "seen": seen,
            "attempts": len(each.attempts),
            "issue": results.issues.get(finding.key),
        }
        for each in results.flows
        for finding, seen in each.findings
    ]
    whole = {
        "version": VERSION,
        "verdict": results.verdict,
        **{name: getattr(results, name) for name in ("url", "commit", "cost_usd", "gaps", "notes", "waiting")},
        "run_dir": project.journal.run_dir,
        "flows": [_flow(each, results.kept.get(each.flow.id)) for each in results.flows],
        "findings": sorted(findings, key=lambda each: (not each["confirmed"], SEVERITIES.index(each["severity"]))),
        "screens": results.screens,
    }
    redacted: Document = redact_data(plain(whole))
    for finding in redacted["findings"]:
        finding["command"] = replay_command(project, finding, VERSION)
    return redacted


def _flow(result: FlowResult, kept: Kept | None) -> Document:
    checked = {name for attempt in result.attempts for name in attempt.checked}
    broken = {finding.check for finding, _ in result.findings}
    flow = result.flow
    return {
        **{name: getattr(flow, name) for name in ("id", "title", "priority")},
        "verdict": result.verdict,
        "goals": [
            {
                "id": name,
                "text": text,
                "status": "failed" if name in broken else "held" if name in checked else "unchecked",
            }
            for name, text in {**flow.assertions, **flow.goals}.items()
        ],
        "attempts": [
            {
                "verdict": attempt.verdict,
                **{name: getattr(attempt, name) for name in ("unfinished", "summary", "calls", "withdrawn", "refused")},
                "instructions": [describe(step) for step in attempt.steps],
            }
            for attempt in result.attempts
        ],
        "test": kept,
    }


def write(result: Document, journal: Journal) -> None:
    names = {each["screenshot"] for each in (*result["findings"], *result["screens"])} - {""}
    images = {name: base64.b64encode((journal.run_dir / name).read_bytes()).decode() for name in names}
    journal.write(JSON, json.dumps(result, indent=2) + "\n")
    journal.write(JUNIT, junit(result))
    journal.write(HTML, html.render("qa.html.j2", qa=result, images=images, by_hand=by_hand))


def read_findings(path: Path) -> list[tuple[Finding, bool]]:
    """Those of a run's folder or JSON report, each with whether its flow signs in. Only known steps get through."""
    path = path / JSON if path.is_dir() else path
    remedy = f"Give a run's folder, or its {JSON}."
    try:
        with sys.stdin.buffer if str(path) == STDIN else path.open("rb") as source:
            if len(content := source.read(_MAX_REPORT_BYTES + 1)) > _MAX_REPORT_BYTES:
                raise ValueError
        stored = json.loads(content)
        refuse_newer(stored, VERSION, path)
        schema = json.loads(resource("schemas", "qa-report.schema.json").read_bytes())
        schema["required"], schema["properties"]["findings"]["items"]["required"] = ["version", "findings"], []
        jsonschema.validate(stored, schema)
        found = []
        for each in stored["findings"]:
            for step in each["steps"]:
                jsonschema.validate(arguments(step), ACTIONS[str(step["do"])][1])
            values = {part.name: each[part.name] for part in fields(Finding) if part.name != "mismatch"}
            values["steps"] = tuple(values["steps"])
            found.append((Finding(**values), bool(each["signed_in"])))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
    except (ValueError, KeyError, RecursionError, jsonschema.ValidationError) as error:
        raise UsageError(f"{path} is not a QA report of version {VERSION}. {remedy}") from error
    return found


def junit(result: Document) -> str:
    """A case for each flow. A confirmed bug is a failure; all else that is no pass is an error."""
    suite = junitparser.TestSuite("flakefix qa")
    for flow in result["flows"]:
        case = junitparser.TestCase(flow["id"], "qa")
        findings = [each for each in result["findings"] if each["flow"] == flow["id"]]
        if flow["verdict"] != "passed":
            reasons = [each["unfinished"] for each in flow["attempts"] if each["unfinished"]]
            claims = [each["claim"] for each in findings]
            kind, leads = (junitparser.Failure, claims) if flow["verdict"] == "failed" else (junitparser.Error, reasons)
            case.result = [_problem(kind, flow["verdict"], [*leads, *claims, ""][0], [*reasons, *map(_text, findings)])]
        suite.add_testcase(case)
    if result["gaps"] or not result["flows"]:
        case = junitparser.TestCase("the run", "qa")
        case.result = [_problem(junitparser.Error, "incomplete", [*result["gaps"], ""][0], result["gaps"])]
        suite.add_testcase(case)
    whole: Any = junitparser.JUnitXml()  # these methods have no annotations
    whole.add_testsuite(suite)
    whole.update_statistics()
    return f"{whole.tostring().decode()}\n"


def _problem(kind: Any, verdict: str, lead: str, details: list[str]) -> Any:
    problem = kind(printable(f"{verdict}: {lead}"), verdict)
    problem.text = printable("\n\n".join(dict.fromkeys(details)), keep="\n")
    return problem


def _text(finding: Mapping[str, Any]) -> str:
    steps = (f"{number}. {line}" for number, line in enumerate(finding["instructions"], 1))
    values = (f"Expected: {by_hand(finding['expected'])}", f"Actual: {by_hand(finding['actual'])}")
    return "\n".join([f"{finding['claim']} ({finding['route']})", *values, finding["replay"], *steps])
