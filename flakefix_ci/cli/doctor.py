"""`flakefix doctor`."""

import os
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from flakefix_ci.config import Settings, load_settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.hosts.gitlab import ApiError
from flakefix_ci.hosts.gitlab.ci_file import FILE, CiFile, is_our_job
from flakefix_ci.hosts.gitlab.lint import lint_child
from flakefix_ci.onboarding.checks import Finding, check_ci_file, check_command
from flakefix_ci.onboarding.pipeline_checks import check_copy, check_lint, check_pipelines, lint_checkout
from flakefix_ci.onboarding.server_checks import Server, check_model, locate
from flakefix_ci.onboarding.survey import survey
from flakefix_ci.secrets import redact
from flakefix_ci.workspace import Repository

_COLOURS = {"ok": "green", "unchecked": "blue", "warning": "yellow", "fault": "red"}


@click.command()
@click.option("--server", metavar="URL", help="Your GitLab, if the remote `origin` does not show it.")
def doctor(server: str | None) -> None:
    """Check the set-up for GitLab, and give a remedy for each fault.

    It lists your tests, and with GITLAB_TOKEN set it reads from GitLab. It changes nothing.

    Exits 0 when it found no fault, even with warnings; otherwise 1.
    """
    counts: Counter[str] = Counter()
    for finding in _findings(Repository.open(Path.cwd()), server):
        counts[finding.status] += 1
        status = click.style(f"{finding.status:<10}", fg=_COLOURS[finding.status])
        click.echo(status + printable(redact(f"{finding.topic}: {finding.text}")))
        if finding.remedy:
            click.echo(textwrap.indent(printable(redact(finding.remedy), keep="\n"), " " * 10))
    click.echo(f"\nFaults: {counts['fault']}. Warnings: {counts['warning']}. Unchecked: {counts['unchecked']}.")
    raise click.exceptions.Exit(1 if counts["fault"] else 0)


def _findings(repository: Repository, url: str | None) -> Iterator[Finding]:
    root, settings, server = repository.root, Settings(), None
    try:
        settings = load_settings(root)
        yield from (check_command(repository, settings, suite) for suite in settings.suites)
    except UsageError as error:
        yield Finding("settings", "fault", str(error))
    try:
        server = Server(locate(os.environ, repository.origin(), url), os.environ)
        yield from server.check()
    except UsageError as error:
        yield Finding("token", "fault", str(error))
    try:
        yield from _configuration(repository, settings, server)
    except (UsageError, ApiError) as error:
        yield Finding("component", "fault", str(error))
    yield check_model(settings, os.environ, server)


def _configuration(repository: Repository, settings: Settings, server: Server | None) -> Iterator[Finding]:
    """With GitLab's reading of the CI file, if that can be had."""
    root, ci = repository.root, CiFile.read(repository.root)
    branch = (server and server.default_branch) or repository.default_branch()
    check = partial(check_ci_file, settings=settings, default_branch=branch)
    if ci and server and (client := server.client):
        try:
            lint = lint_checkout(client, (root / FILE).read_text("utf-8-sig", errors="replace"), branch)
            yield check_lint(lint, client.me.username)
            yield from check_pipelines(client, lint, branch, scheduled=server.scheduled)
            yield from check_copy(client, ci, server.version)
        except ApiError as error:
            yield Finding("lint", "unchecked", str(error))
        else:
            theirs = {name: each for name, each in (lint.ci or ci).config.items() if not is_our_job(name)}
            ci, check = replace(ci, config=ci.config | theirs), partial(check, read_child=partial(lint_child, client))
    yield from check(ci, survey(root, repository.working_files(), ci))
