"""`flakefix init`."""

import os
from collections.abc import Mapping
from difflib import unified_diff
from pathlib import Path

import click
import yaml

from flakefix_ci import config
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.hosts.gitlab import ci_file
from flakefix_ci.languages import TOOLCHAINS
from flakefix_ci.onboarding import scaffold
from flakefix_ci.onboarding.apply import Setup, Step
from flakefix_ci.onboarding.server_checks import locate
from flakefix_ci.onboarding.survey import survey
from flakefix_ci.secrets import redact
from flakefix_ci.workspace import Repository

_NEXT = """
Then, in Settings > CI/CD > Variables, add these as masked, protected and scoped to the environment `flakefix`:
  GITLAB_TOKEN       an access token with the Developer role, and the scopes api and write_repository
  ANTHROPIC_API_KEY  optional; without it, only mechanical remedies run
`flakefix doctor` checks the result. `flakefix init --apply` would do most of this for you."""


@click.command()
@click.option(
    "--project",
    metavar="PATH",
    help="Your copy of flakefix-ci on your GitLab, if it is not flakefix-ci in this project's top-level group.",
)
@click.option(
    "--apply", is_flag=True, help="Add the variable, a schedule and a merge request in GitLab. It asks first."
)
@click.option("--yes", is_flag=True, help="With --apply: do not ask.")
@click.option("--server", metavar="URL", help="Your GitLab, if the remote `origin` does not show it.")
def init(project: str | None, apply: bool, yes: bool, server: str | None) -> None:
    """Write .flakefix.toml, and print the lines to add to .gitlab-ci.yml.

    It changes no file that exists. With --apply it writes none, and puts both in a merge request. That needs the token
    for CI in GITLAB_TOKEN, and a Maintainer's in GITLAB_SETUP_TOKEN.
    """
    if yes and not apply:
        raise UsageError("--yes goes with --apply. Give both, or neither.")
    repository = Repository.open(Path.cwd())
    root = repository.root
    ci = ci_file.CiFile.read(root) or ci_file.CiFile({})
    found = survey(root, repository.working_files(), ci)
    if not found:
        raise UsageError(
            f"Found no tests for {', '.join(each.name for each in TOOLCHAINS)} in {root}. "
            f"Set `command` in {config.FILE} yourself, and see docs/gitlab.md for the rest."
        )
    suites = scaffold.with_jobs(root, found, ci)
    for suite in found:
        jobs = ", ".join(job.name for job in suite.jobs) or "none yet"
        _say(f"Found {suite.toolchain.name} tests in {suite.folder} (jobs: {jobs}).")
    project = (project or _usual_copy(repository, server, os.environ if apply else {})).strip("/")
    if apply:
        setup = Setup(locate(os.environ, repository.origin(), server), os.environ, root)
        own = root / config.FILE
        settings = own.read_text(errors="replace") if own.is_file() else scaffold.settings(root, suites)
        changes = yaml.safe_load(scaffold.ci_lines(suites, ci, project, setup.default_branch))
        _carry_out(setup.plan(changes or {}, settings), ask=not yes)
        return
    try:
        with (root / config.FILE).open("x", encoding="utf-8") as file:
            file.write(scaffold.settings(root, suites))
        _say(f"Wrote {config.FILE}.")
    except FileExistsError:
        _say(f"Kept your {config.FILE}.")
    except OSError as error:
        raise UsageError(f"Cannot write {config.FILE}: {error.strerror}. Make {root} writable.") from error
    lines = scaffold.ci_lines(suites, ci, project, repository.default_branch())
    _say(f"Put these lines in {ci_file.FILE}:\n" if lines else f"{ci_file.FILE} needs no change.")
    click.echo(lines, nl=False)
    _say(_NEXT)


def _usual_copy(repository: Repository, server: str | None, variables: Mapping[str, str]) -> str:
    """The group is written out, since in a fork GitLab's variable for it names the fork's."""
    try:
        return f"{locate(variables, repository.origin(), server).path.partition('/')[0]}/flakefix-ci"
    except UsageError:
        return f"{scaffold.UNKNOWN_GROUP}/flakefix-ci"


def _carry_out(steps: list[Step], *, ask: bool) -> None:
    for step in steps:
        _say(f"{'To do' if step.do else 'Skipped'}: {step.text}")
        for path, (old, new) in (step.files or {}).items():
            _say(redact("\n".join(unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm=""))))
    actions = [step.do for step in steps if step.do]
    if actions and ask and not click.confirm("Do that?", err=True):
        _say("Nothing was changed.")
        raise click.exceptions.Exit(1)
    for action in actions:
        click.echo(printable(action()))
    _say("`flakefix doctor` checks the result, once the merge request is merged.")


def _say(text: str) -> None:
    click.echo(printable(text, keep="\n"), err=True)
