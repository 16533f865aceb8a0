"""Pipelines, jobs and what they leave."""

import re
from functools import partial

from tests.support.gitlab import runner
from tests.support.gitlab.model import ACTIVE, Refusal, Response, now
from tests.support.gitlab.routing import flag, one, required, route, select

_TIMES = "created_after created_before updated_after updated_before order_by sort"


def brief(gitlab, pipeline):
    fields = ("id", "iid", "sha", "ref", "status", "source", "created_at", "updated_at")
    links = {"project_id": gitlab.id, "web_url": f"{gitlab.web_url}/-/pipelines/{pipeline.id}"}
    return {name: getattr(pipeline, name) for name in fields} | links


def full(gitlab, pipeline):
    ended = None if pipeline.status in ACTIVE else pipeline.updated_at
    return brief(gitlab, pipeline) | {
        "tag": False,
        "yaml_errors": None,
        "user": pipeline.user,
        "started_at": None if pipeline.status == "pending" else pipeline.created_at,
        "finished_at": ended,
        "duration": ended and int((ended - pipeline.created_at).total_seconds()),
    }


def _kept(gitlab, job):
    return not (job.expired or gitlab.artifacts_expired)


def _job(gitlab, job):
    result = job.result
    held = [("archive", "artifacts.zip", "zip", result.archive), ("junit", "junit.xml.gz", "gzip", result.reports)]
    held = [*(held if _kept(gitlab, job) else []), ("trace", "job.log", None, {"log": result.log})]
    artifacts = [
        {"file_type": kind, "filename": name, "file_format": form, "size": sum(map(len, files.values()))}
        for kind, name, form, files in held
        if files and job.finished_at
    ]
    return ({"failure_reason": result.failure_reason} if job.status == "failed" else {}) | {
        "id": job.id,
        "name": job.name,
        "stage": job.spec.stage,
        "status": job.status,
        "ref": job.pipeline.ref,
        "tag": False,
        "allow_failure": job.spec.allow_failure,
        "created_at": job.created_at,
        "started_at": None if job.status == "pending" else job.created_at,
        "finished_at": job.finished_at,
        "duration": job.finished_at and (job.finished_at - job.created_at).total_seconds(),
        "commit": {"id": job.pipeline.sha, "short_id": job.pipeline.sha[:8]},
        "pipeline": brief(gitlab, job.pipeline),
        "user": job.pipeline.user,
        "web_url": f"{gitlab.web_url}/-/jobs/{job.id}",
        "artifacts": artifacts,
    }


def _jobs(gitlab, request, jobs):
    scope = request.params.get("scope", ())
    scope = [scope] if isinstance(scope, str) else scope
    newest = sorted(jobs, key=lambda job: -job.id)
    return [partial(_job, gitlab, job) for job in newest if not scope or job.status in scope]


def _find_job(gitlab, id):
    if int(id) not in gitlab.jobs:
        raise Refusal(404, "404 Not found")
    return gitlab.jobs[int(id)]


@route("GET", "pipelines", f"ref sha status source scope {_TIMES}")
def list_pipelines(gitlab, request):
    params = request.params
    found = [each for each in gitlab.pipelines if each.source != "parent_pipeline" or "source" in params]
    if scope := params.get("scope"):
        statuses = {"finished": ("success", "failed", "canceled"), "running": ("running",), "pending": ("pending",)}
        found = [each for each in found if each.status in statuses[scope]]
    return [partial(brief, gitlab, each) for each in select(found, params, "ref sha status source", "id")]


@route("GET", r"pipelines/(\d+)")
def get_pipeline(gitlab, request, id):
    return full(gitlab, one(gitlab.pipelines, "Pipeline", id=id))


@route("POST", "trigger/pipeline", "token ref variables inputs")
def trigger_pipeline(gitlab, request):
    if gitlab.trigger_refused or request.params.get("variables"):
        raise Refusal(400, {"base": ["Insufficient permissions to set pipeline variables"]})
    pipeline = gitlab.create_pipeline(*required(request, "ref"), "pipeline", request.job.pipeline.user)
    pipeline.upstream = request.job
    return full(gitlab, pipeline)


@route("POST", "pipeline", "ref")
def create_pipeline(gitlab, request):
    return full(gitlab, gitlab.create_pipeline(*required(request, "ref"), "api", request.token.user))


@route("POST", r"pipelines/(\d+)/cancel")
def cancel_pipeline(gitlab, request, id):
    def cancel(pipeline):
        for job in pipeline.jobs:
            if job.status in ACTIVE:
                job.status, job.finished_at = "canceled", now()
        for _, _, child in pipeline.bridges:
            cancel(child)

    cancel(pipeline := one(gitlab.pipelines, "Pipeline", id=id))
    return Response(200, full(gitlab, pipeline))


@route("GET", r"pipelines/(\d+)/jobs", "include_retried scope")
def list_pipeline_jobs(gitlab, request, id):
    pipeline = one(gitlab.pipelines, "Pipeline", id=id)
    return _jobs(gitlab, request, pipeline.jobs if flag(request.params.get("include_retried")) else pipeline.latest)


@route("GET", r"pipelines/(\d+)/(bridges|trigger_jobs)")
def list_bridges(gitlab, request, id, name):
    if name == "trigger_jobs" and gitlab.older_than(19, 2):
        raise Refusal(404, "404 Not Found", key="error")
    pipeline = one(gitlab.pipelines, "Pipeline", id=id)
    return [
        {"id": bridge, "name": spec.name, "stage": spec.stage, "status": child.status, "allow_failure": False}
        | {"pipeline": brief(gitlab, pipeline), "downstream_pipeline": brief(gitlab, child)}
        for bridge, spec, child in reversed(pipeline.bridges)
    ]


@route("GET", r"pipelines/(\d+)/test_report")
def get_report(gitlab, request, id):
    def jobs(pipeline):
        triggered = (each for each in gitlab.pipelines if each.upstream in pipeline.jobs)
        below = [*(child for _, _, child in pipeline.bridges), *triggered]
        return [*pipeline.latest, *(job for each in below for job in jobs(each))]

    groups = {}
    for job in jobs(one(gitlab.pipelines, "Pipeline", id=id)):
        if job.result.reports and _kept(gitlab, job):
            groups.setdefault(re.sub(r"(:? \d+/\d+|: \[.*\])$", "", job.name), []).extend(job.result.reports.values())
    suites = [runner.parsed_suite(name, reports) for name, reports in groups.items()]
    return runner.totals([case for suite in suites for case in suite["test_cases"]]) | {"test_suites": suites}


@route("GET", "jobs", "scope")
def list_jobs(gitlab, request):
    return _jobs(gitlab, request, gitlab.jobs.values())


@route("GET", r"jobs/(\d+)")
def get_job(gitlab, request, id):
    return _job(gitlab, _find_job(gitlab, id))


@route("POST", r"jobs/(\d+)/retry")
def retry_job(gitlab, request, id):
    job = _find_job(gitlab, id)
    if job.status in ACTIVE or job.retried:
        raise Refusal(403, "403 Forbidden - Job is not retryable")
    return _job(gitlab, gitlab.retry(job, request.token.user))


@route("GET", r"jobs/(\d+)/trace")
def get_trace(gitlab, request, id):
    return Response(200, runner.as_bytes(_find_job(gitlab, id).result.log), {"Content-Type": "text/plain"})


@route("GET", r"jobs/(\d+)/artifacts(?:/(.+))?", "file_type", job_token=True)
def get_artifacts(gitlab, request, id, path):
    job = _find_job(gitlab, id)
    archive, reports = job.result.archive, job.result.reports
    if path:
        content = runner.as_bytes(archive.get(path))
    elif request.params.get("file_type") == "junit" and not gitlab.older_than(19, 4):
        content = runner.gzipped(reports) if reports else None
    else:
        content = runner.zipped(archive) if archive else None
    if content is None or not _kept(gitlab, job):
        raise Refusal(404, "404 Not Found")
    return gitlab.download(content)
