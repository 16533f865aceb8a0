"""A stateful stand-in for one GitLab project, on loopback. It follows GitLab's docs; it is not GitLab.

    jobs = [JobSpec("test", "python -m pytest --junitxml=junit.xml")]
    with GitLab(tmp_path / "gitlab", files, jobs) as gitlab:      # `files`: {path: text}, or a repository to copy
        red = gitlab.run_pipeline()                               # really runs the jobs, and waits
        job = gitlab.start_job(red, tmp_path / "build")           # a running job in that pipeline
        subprocess.run([...], cwd=job.checkout, env=base | job.env)   # shallow, detached; CI_* and GITLAB_TOKEN
        assert gitlab.merge_requests[0].source_branch.startswith("flakefix/")

Leaving the block fails the test if any request was unknown, or made the stand-in crash.

State, all plain lists: `pipelines` (each with `.jobs`), `merge_requests`, `issues` (both with `.notes`), `requests`,
`storage_requests`, `pushes`, `quick_actions`, `commit_comments`, `packages`, `variables`, `schedules`, `users`.
`writes()` is every request that could change something; `calls("POST", "merge_requests$")` picks by a regex.

What people do: `commit(files, branch)`, `open_merge_request(branch)`, `merge(request)`, `request.state = "closed"`,
`retry(job)`, `add_user(name)`, `add_token(scopes=..., role=...)`. `repository` has `sha`, `read` and `git`.

Without a process: a JobSpec's script may be a function from the Job to a `Result`, and
`add_pipeline({"test": Result(...), "retried": [Result(...), Result(...)]})` records a finished pipeline.
`junit({"tests.test_a::test_b": "failure text", "tests.test_a::test_c": None})` writes a report for a Result.

Switches, attributes that are also keywords of GitLab():

    workflow            "branches", "merge-requests", "both", or "switch" (branches until a request is open)
    merged_results      merge request pipelines run on a temporary merge
    trigger_refused     route A answers "Insufficient permissions to set pipeline variables"
    version             below 19.4 `file_type=junit` is ignored; below 19.2 there is no `trigger_jobs`
    redirect_artifacts  downloads go by redirect to a second server, which records `storage_requests`
    artifacts_expired   every artifact is gone (`job.expired` for one)
    one_slot            queued jobs stay pending while a `start_job` job runs; `finish_job(job)` frees the slot
    private_component   the token's user may not read flakefix-ci, so CI Lint and that user's pipelines fail
    private_submodule   nor a submodule, so each job that runs as that user fails
    preparation         a new merge request answers 405 to writes until it has been read this often
    pipelines_throttled so many more branch pipelines are refused by the rate limit
    visibilities        of the project, and of its copy of flakefix-ci
    free                the Free tier, which keeps one reviewer
    merged_yaml         the CI file that CI Lint reads, in place of the repository's
    max_per_page        lower it to force pagination
    tls                 (keyword only) HTTPS with a private CA, in `ca_file` and CI_SERVER_TLS_CA_FILE

`fail("POST", "merge_requests$", 502, after=True)` answers 502 once the request has taken effect; see `Fault`.
`on_request` may hold a function that is called with each Request before it is served.
JobSpec has `parallel`, `retry`, `allow_failure`, `changes`, `paths`, `config` and, for a trigger job, `child`.
"""

from tests.support.gitlab.instance import GitLab
from tests.support.gitlab.model import DEVELOPER, MAINTAINER, REPORTER, JobSpec, Result
from tests.support.gitlab.runner import junit

__all__ = ["DEVELOPER", "MAINTAINER", "REPORTER", "GitLab", "JobSpec", "Result", "junit"]
