"""The command that replays a finding, as it can be pasted."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from flakefix_ci.lab.replay import program
from flakefix_ci.qa.findings import Finding
from flakefix_ci.qa.project import Project

STDIN = "-"


def replay_command(project: Project, finding: Mapping[str, Any], version: int) -> str:
    qa = project.settings.qa
    address = [] if qa.start else ["--url", qa.url]
    if not project.ci_job:
        words = [*program(), "qa", "replay", *address, str(project.journal.run_dir.resolve()), finding["key"]]
        return f"(cd {shlex.quote(str(project.repository.root))} && {shlex.join(words)})"
    # Its reader has a checkout, and none of the job's files. JSON on one line cannot end the here-document.
    needed = {name: finding[name] for name in (*(each.name for each in fields(Finding)), "signed_in")}
    steps = json.dumps({"version": version, "findings": [needed]})
    return f"{shlex.join(['flakefix', 'qa', 'replay', *address, STDIN])} <<'END'\n{steps}\nEND"
