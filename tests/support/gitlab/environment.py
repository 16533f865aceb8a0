"""The variables that a job sees."""

from fnmatch import fnmatchcase
from urllib.parse import urlsplit


def job_variables(gitlab, job, environment=None):
    pipeline, request, server = job.pipeline, job.pipeline.merge_request, urlsplit(gitlab.url)
    protected = pipeline.ref in gitlab.protected
    predefined = {
        "API_V4_URL": f"{gitlab.url}/api/v4",
        "SERVER_URL": gitlab.url,
        "SERVER_PROTOCOL": server.scheme,
        "SERVER_HOST": server.hostname,
        "SERVER_PORT": server.port,
        "SERVER_FQDN": server.netloc,
        "SERVER_VERSION": gitlab.version,
        "PROJECT_ID": gitlab.id,
        "PROJECT_PATH": gitlab.path,
        "PROJECT_URL": gitlab.web_url,
        "DEFAULT_BRANCH": gitlab.default_branch,
        "REPOSITORY_URL": f"{server.scheme}://gitlab-ci-token:{job.token}@{server.netloc}/{gitlab.path}.git",
        "COMMIT_SHA": pipeline.sha,
        "COMMIT_SHORT_SHA": pipeline.sha[:8],
        "COMMIT_REF_NAME": request.source_branch if request else pipeline.ref,
        "COMMIT_REF_PROTECTED": str(protected).lower(),
        "PIPELINE_ID": pipeline.id,
        "PIPELINE_IID": pipeline.iid,
        "PIPELINE_SOURCE": pipeline.source,
        "PIPELINE_URL": f"{gitlab.web_url}/-/pipelines/{pipeline.id}",
        "JOB_ID": job.id,
        "JOB_NAME": job.name,
        "JOB_STAGE": job.spec.stage,
        "JOB_TOKEN": job.token,
        "JOB_URL": f"{gitlab.web_url}/-/jobs/{job.id}",
        "JOB_STARTED_AT": job.created_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "JOB_TIMEOUT": 3600,
        "NODE_TOTAL": job.spec.parallel,
        "NODE_INDEX": job.node if job.spec.parallel > 1 else None,
        "SERVER_TLS_CA_FILE": gitlab.ca_file,
        "ENVIRONMENT_NAME": environment,
        "COMMIT_BRANCH": None if request else pipeline.ref,
    }
    if request:
        predefined |= {
            "MERGE_REQUEST_IID": request.iid,
            "MERGE_REQUEST_TITLE": request.title,
            "MERGE_REQUEST_PROJECT_ID": gitlab.id,
            "MERGE_REQUEST_SOURCE_PROJECT_ID": gitlab.id,
            "MERGE_REQUEST_SOURCE_BRANCH_NAME": request.source_branch,
            "MERGE_REQUEST_TARGET_BRANCH_NAME": request.target_branch,
            "MERGE_REQUEST_SOURCE_BRANCH_SHA": pipeline.source_sha,
            "MERGE_REQUEST_DIFF_BASE_SHA": request.base_sha,
            "MERGE_REQUEST_EVENT_TYPE": "merged_result" if pipeline.source_sha else "detached",
        }
    settings = {
        each["key"]: each["value"]
        for each in gitlab.variables
        if (protected or not each.get("protected"))
        and fnmatchcase(environment or "", each.get("environment_scope", "*"))
    }
    named = {f"CI_{name}": str(value) for name, value in predefined.items() if value is not None}
    # The sample projects share this interpreter, and loading its pytest plugins would be most of their cost.
    fixed = {"CI": "true", "GITLAB_CI": "true", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return fixed | named | job.spec.variables | settings
