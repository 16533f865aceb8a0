"""The input that one cycle of the agents sends, beside the release: python -m benchmarks.agent_input

A scripted server answers, so this measures requests and says nothing of how well a model would do.
"""

import hashlib
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from subprocess import run
from typing import Any

from benchmarks.real_flakes import table
from benchmarks.real_flakes.measure import FLAKEFIX
from benchmarks.released import release
from tests.agents.race import FILE, FILES, HOLDS, JOIN, SLEEP, TEST, edits, hypothesis
from tests.support.messages import Messages, call, prompt_blocks
from tests.support.projects import make_project


def characters(bodies: Sequence[dict[str, Any]]) -> tuple[int, int]:
    """All that was sent; and what no earlier request had put in the cache, which holds each prefix up to a mark."""
    cached, sent, uncached = set[bytes](), 0, 0
    for body in bodies:
        prefix, size, hit, marked = hashlib.sha256(body["model"].encode()), 0, 0, []
        for block in prompt_blocks(body):
            if block.get("text", "").startswith("x-anthropic-billing-header"):  # it is no part of the prompt
                continue
            text = json.dumps({key: value for key, value in block.items() if key != "cache_control"}, sort_keys=True)
            prefix.update(text.encode())
            size += len(text)
            hit = size if prefix.digest() in cached else hit
            marked += [prefix.digest()] if "cache_control" in block else []
        cached.update(marked)
        sent, uncached = sent + size, uncached + size - hit
    return sent, uncached


def measure(program: Path, folder: Path) -> list[object]:
    """Each agent reads the test's file once, and all agree. The lab has shown the cause."""
    repository, read = make_project(folder, FILES), call("Read", file_path=FILE)
    with Messages() as model:
        model.always("investigator", read, hypothesis())
        model.always("verifier", read, HOLDS)
        model.always("fixer", *edits(SLEEP, JOIN))
        command = [str(program), "fix", TEST, "--no-remedies", "--json", "--", sys.executable, "-m", "pytest"]
        variables = model.environment | {"PATH": "/usr/bin:/bin", "HOME": str(folder.parent)}
        result = json.loads(run(command, cwd=repository, env=variables, capture_output=True, check=False).stdout)
    sent, uncached = characters([each.body for each in model.requests])
    return [result["outcome"], len(result["agents"]), len(model.requests), f"{sent:,}", f"{uncached:,}"]


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="agent-input-") as scratch:
        programs = {"Now": FLAKEFIX, "Release": release(Path(scratch))}
        rows = [[name, *measure(program, Path(scratch, name))] for name, program in programs.items()]
    print(table.markdown(("Version", "Outcome", "Agents", "Requests", "Characters sent", "Not cached"), rows))


if __name__ == "__main__":
    main()
