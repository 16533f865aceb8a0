"""What a command gives, and what it must leave alone."""

import html
import json
import re
from pathlib import Path

import jsonschema

from flakefix_ci.resources import resource
from tests.support.lab import PYTEST
from tests.support.projects import flakefix, git

SCHEMA = json.loads(resource("schemas", "result.schema.json").read_text())


def result_of(repo, *args, status, env=None):
    done = flakefix(repo, *args, "--json", "--", *PYTEST, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    result = json.loads(done.stdout)
    jsonschema.validate(result, SCHEMA)
    return result


def next_commands(result):
    """Those under "Next step" on the run's page."""
    page = Path(result["run_dir"], "report.html").read_text()
    panel = re.search(r'<section id="next".*?</section>', page, re.DOTALL)[0]
    return list(map(html.unescape, re.findall(r'<pre class="copyable">(.*?)</pre>', panel)))


def users_work(repo):
    files = {path: path.read_bytes() for path in repo.rglob("*") if path.is_file() and ".git" not in path.parts}
    return files, (repo / ".git/index").read_bytes(), git(repo, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
