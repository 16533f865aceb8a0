"""`flakefix init`."""

from pathlib import Path

import click

from flakefix_ci import config
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.hosts.gitlab import ci_file
from flakefix_ci.languages import TOOLCHAINS
from flakefix_ci.onboarding import scaffold
from flakefix_ci.onboarding.survey import survey
from flakefix_ci.workspace import Repository

_NEXT = """
Then, in Settings > CI/CD > Variables, add these as masked, protected and scoped to the environment `flakefix`:
  GITLAB_TOKEN       an access token with the Developer role, and the scopes api and write_repository
  ANTHROPIC_API_KEY  optional; without it, only mechanical remedies run
`flakefix doctor` checks the result."""


@click.command()
@click.option(
    "--project",
    metavar="PATH",
    default=scaffold.DEFAULT_PROJECT,
    help="Your copy of flakefix-ci on your GitLab, if it is not flakefix-ci in this project's top-level group.",
)
def init(project: str) -> None:
    """Write .flakefix.toml, and print the lines to add to .gitlab-ci.yml.

    It changes no file that exists.
    """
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
    try:
        with (root / config.FILE).open("x", encoding="utf-8") as file:
            file.write(scaffold.settings(root, suites))
        _say(f"Wrote {config.FILE}.")
    except FileExistsError:
        _say(f"Kept your {config.FILE}.")
    except OSError as error:
        raise UsageError(f"Cannot write {config.FILE}: {error.strerror}. Make {root} writable.") from error
    lines = scaffold.ci_lines(suites, ci, project.strip("/"), repository.default_branch())
    _say(f"Put these lines in {ci_file.FILE}:\n" if lines else f"{ci_file.FILE} needs no change.")
    click.echo(lines, nl=False)
    _say(_NEXT)


def _say(text: str) -> None:
    click.echo(printable(text, keep="\n"), err=True)
