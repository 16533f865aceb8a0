import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest

from flakefix_ci.config.tables import Nightly
from flakefix_ci.nightly.night import Night
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.resources import resource
from tests.support.ci import FILES, ScriptedJob, scripted
from tests.support.gitlab import GitLab
from tests.support.histories import timed

MERGED_YAML = """
    variables: {DATABASE_URL: "postgres://shop:shop@db/shop"}
    default: {tags: [docker]}
    .flakefix: {}
    deploy: {script: [./deploy], rules: [{if: $CI_COMMIT_TAG}]}
    flakefix:nightly:
      extends: [.flakefix]
      image: python
      services: [postgres]
      script: [[prepare], flakefix nightly]
      needs: []
      except:
      resource_group: flakefix
      rules: [{if: $CI_PIPELINE_SOURCE == "schedule"}]
"""


class Project:
    """A stand-in with a past, whose nights run in this process."""

    def __init__(self, gitlab, folder):
        self.gitlab, self.folder = gitlab, folder
        self.time = datetime.now(UTC) - timedelta(5)

    def ran(self, *attempts, sha=None, ref="main", job="test", now=False):
        self.time += timedelta(minutes=30)
        sha = sha or f"{len(self.gitlab.pipelines):040x}"
        jobs = attempts[0] if isinstance(attempts[0], dict) else {job: list(attempts)}
        return timed(self.gitlab.add_pipeline(jobs, ref, sha, created_at=None if now else self.time))

    def visit(self, nightly=None, **options):
        visit = ScriptedJob(self.gitlab, self.gitlab.add_pipeline({}, source="schedule"), self.folder, **options)
        visit.ci_job.settings = replace(visit.ci_job.settings, nightly=Nightly(hunt=False, **nightly or {}))
        return visit

    def night(self, nightly=None, closing=None, **options):
        visit = self.visit(nightly, **options)
        self.kept = visit.ci_job.settings.runs_dir / "nightly"
        night = Night(visit.ci_job, "", visit.ci_job.settings.suites, JobLog())
        found = night.close(closing(self.kept)) if closing else night.run("flakefix:nightly")
        visit.end()
        jsonschema.validate(found, json.loads(resource("schemas", "nightly.schema.json").read_text()))
        return found

    def flakes(self):
        return {each["tests"][0]: each for each in self.night()["flakes"]}


@pytest.fixture
def project(tmp_path):
    files = FILES | {"CODEOWNERS": "/tests/ @developer\n"}
    with GitLab(tmp_path / "gitlab", files, [scripted()], merged_yaml=MERGED_YAML) as gitlab:
        yield Project(gitlab, tmp_path)
