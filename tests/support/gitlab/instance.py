"""The stand-in's state, and what GitLab does to it."""

import itertools
import re
import threading
import traceback
from datetime import date, timedelta
from fnmatch import fnmatchcase

from tests.support.gitlab import (  # noqa: F401 (the api modules add the routes)
    api_lint,
    api_pipelines,
    api_project,
    api_requests,
    configuration,
    runner,
)
from tests.support.gitlab.environment import job_variables
from tests.support.gitlab.model import (
    ACTIVE,
    Fault,
    Job,
    JobSpec,
    MergeRequest,
    Pipeline,
    Push,
    Refusal,
    Response,
    Token,
    now,
)
from tests.support.gitlab.repository import NO_COMMIT, Repository
from tests.support.gitlab.routing import Unknown, dispatch
from tests.support.gitlab.server import Server, private_ca
from tests.support.projects import git

_FILTERED = "The pipeline did not run. Review the workflow:rules configuration for the pipeline."
_EMPTY = "The resulting pipeline would have been empty. Review the rules configuration for the relevant jobs."
_NO_SUBMODULE = "fatal: clone of 'http://127.0.0.1/acme/vendor.git' into submodule path '/builds/vendor' failed\n"


class GitLab:
    id = 42
    path = "acme/shop"
    version = "19.4.0"
    workflow = "branches"
    merged_results = False
    trigger_refused = False
    redirect_artifacts = False
    artifacts_expired = False
    one_slot = False
    max_per_page = 100
    on_request = None
    merged_yaml = None
    private_component = False
    private_submodule = False
    preparation = 0
    free = False
    visibilities = ("private", "internal")
    pipelines_throttled = 0

    def __init__(self, folder, files=None, jobs=None, *, tls=False, **switches):
        for name, value in switches.items():
            assert hasattr(GitLab, name), f"There is no switch {name}"
            setattr(self, name, value)
        folder.mkdir(parents=True, exist_ok=True)
        self.repository = Repository(folder, files or {})
        self.default_branch = self.repository.git("symbolic-ref", "--short", "HEAD")
        self.protected = {self.default_branch}
        self.specs = [JobSpec()] if jobs is None else list(jobs)
        self.pipelines, self.merge_requests, self.issues, self.users, self.packages = [], [], [], [], []
        self.requests, self.storage_requests, self.pushes, self.quick_actions = [], [], [], []
        self.commit_comments, self.schedules, self.faults, self.problems = [], [], [], []
        self.jobs, self.tokens, self._stored = {}, {}, []
        self.new_id = itertools.count(101).__next__
        self.person, self.bot = self.add_user("developer"), self.add_user("flakefix-bot", bot=True)
        self.token = self.add_token()
        hidden = {"protected": True, "masked": True, "environment_scope": "flakefix"}
        self.variables = [{"key": "GITLAB_TOKEN", "value": self.token, **hidden}]

        self._lock = threading.Condition()
        self._queue, self._holding, self._closed = [], [], False
        self.ca_file, context = private_ca(folder) if tls else (None, None)
        self._server, self._storage = Server(self._answer, context), Server(self._answer_storage, context)
        self.url, self.web_url = self._server.url, f"{self._server.url}/{self.path}"
        self._runner = threading.Thread(target=self._work, daemon=True)
        self._runner.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self._lock:
            self._closed = True
            self._lock.notify_all()
        self._server.close()
        self._storage.close()
        self._runner.join()
        assert not self.problems, "\n".join(self.problems)

    # What a test arranges.

    def add_user(self, username, **fields):
        user = {"id": self.new_id(), "username": username, "name": username, "state": "active", "bot": False}
        self.users.append(user | {"public_email": f"{username}@example.com"} | fields)
        return self.users[-1]

    def add_token(self, user=None, **fields):
        """A new access token's text. `fields` are those of Token."""
        value = f"dummy-access-token-{self.new_id()}"
        fields = {"expires_at": (date.today() + timedelta(365)).isoformat()} | fields
        self.tokens[value] = Token(value, user or self.bot, **fields)
        return value

    def fail(self, method, pattern, status, **options):
        self.faults.append(Fault(method, pattern, status, **options))

    def commit(self, files, branch=None, message="Change the project", pipeline=False):
        """A person's push, which starts no pipeline unless asked. A new branch starts from the default one."""
        with self._lock:
            branch = branch or self.default_branch
            before = self.repository.sha(branch)
            sha = self.repository.commit(files, branch, before or self.repository.sha("HEAD"), message)
            self.pushed(branch, before or NO_COMMIT, sha, [], self.person, quiet=not pipeline)
            return sha

    def run_pipeline(self, ref=None, source="push"):
        """A finished pipeline, of a branch or a MergeRequest, whatever the workflow rules say."""
        with self._lock:
            if isinstance(ref, MergeRequest):
                pipeline = self.create_request_pipeline(ref, self.person, ruled=False)
            else:
                ref = ref or self.default_branch
                pipeline = self._start(self.specs, ref, self.repository.sha(ref), source, self.person)
        self.wait(pipeline)
        return pipeline

    def add_pipeline(self, results, ref=None, sha=None, source="push", created_at=None, parent=None):
        """A finished pipeline from {job name: a Result, or one for each attempt}. With `sha` it starts no process."""
        with self._lock:
            ref = parent.ref if parent else ref or self.default_branch
            sha = parent.sha if parent else sha or self.repository.sha(ref)
            pipeline = self._add(ref, sha, "parent_pipeline" if parent else source, self.person)
            pipeline.created_at = created_at or pipeline.created_at
            if parent:
                parent.bridges.append((self.new_id(), JobSpec(f"child {len(parent.bridges) + 1}"), pipeline))
            for name, attempts in results.items():
                spec = next((each for each in self.specs if each.name == re.sub(r" \d+/\d+$", "", name)), JobSpec(name))
                for result in attempts if isinstance(attempts, list) else [attempts]:
                    job = self._add_job(pipeline, spec, name, status=result.status, result=result)
                    job.created_at = pipeline.created_at
                    job.finished_at = None if result.status in ACTIVE else pipeline.created_at
            return pipeline

    def start_job(self, pipeline, folder=None, name="flakefix:auto", environment="flakefix", depth=20):
        """A running job that the test plays itself, with `env` and, given a folder, `checkout`."""
        with self._lock:
            job = self._add_job(pipeline, JobSpec(name, stage=".post", allow_failure=True), name, status="running")
            job.env = job_variables(self, job, environment)
            self._holding.append(job)
        if folder:
            self.repository.checkout(folder, pipeline.sha, depth, None if pipeline.merge_request else pipeline.ref)
            git(folder, "remote", "add", "origin", job.env["CI_REPOSITORY_URL"])
            job.checkout, job.env["CI_PROJECT_DIR"] = folder, str(folder)
        return job

    def finish_job(self, job, status="success"):
        with self._lock:
            job.status, job.finished_at = status, now()
            self._lock.notify_all()

    def wait(self, pipeline=None):
        """Until the runner has nothing left to do, for this pipeline or for any."""

        def waiting(each):
            own = any(job.status in ACTIVE and job not in self._holding for job in each.jobs)
            return own or any(waiting(child) for _, _, child in each.bridges)

        with self._lock:
            done = self._lock.wait_for(lambda: not any(map(waiting, [pipeline] if pipeline else self.pipelines)), 600)
        assert done, "The pipelines did not finish"

    def calls(self, method, pattern=""):
        return [each for each in self.requests if each.method == method and re.search(pattern, each.path)]

    def writes(self):
        reads = ("git-upload-pack", "ci/lint")
        return [each for each in self.requests if each.method != "GET" and not each.path.endswith(reads)]

    # What GitLab does.

    def older_than(self, *version):
        return tuple(map(int, self.version.split(".")[:2])) < version

    def rule_variables(self, source, branch):
        seen = (each for each in self.variables if branch in self.protected or not each.get("protected"))
        settings = {each["key"]: each["value"] for each in seen}
        return configuration.predefined(source, branch, self.default_branch) | settings

    def pushed(self, branch, before, after, options, user, quiet=False):
        self.pushes.append(Push(branch, before, after, options, user))
        if after == NO_COMMIT:
            return
        requests = self._open_requests(branch)
        for request in requests:
            self._refresh(request)
        if quiet:
            return
        if "ci.skip" in options or re.search(r"\[(skip.ci|ci.skip)\]", self.repository.log("-1", after)[0]["message"]):
            self._add(branch, after, "push", user)
        else:
            self._try(self.create_pipeline, branch, "push", user, None if before == NO_COMMIT else before)
        for request in requests:
            self._try(self.create_request_pipeline, request, user)

    def create_pipeline(self, ref, source, user, before=None):
        if not (sha := self.repository.sha(f"refs/heads/{ref}")):
            raise Refusal(400, {"base": ["Reference not found"]})
        if self.pipelines_throttled:
            self.pipelines_throttled -= 1
            raise Refusal(400, {"base": ["Too many pipelines created in the last minute. Try again later."]})
        switched = self.workflow == "switch" and self._open_requests(ref)
        if switched or (self.workflow == "merge-requests" and ref != self.default_branch):
            raise Refusal(400, {"base": [_FILTERED]})
        return self._start(self.specs, ref, sha, source, user, before)

    def create_request_pipeline(self, request, user, ruled=True):
        if ruled and self.workflow == "branches":
            raise Refusal(400, {"base": [_EMPTY]})
        merge = self.merged_results and self.repository.merge(request.target_branch, request.sha, "Merged result")
        ref, sha = f"refs/merge-requests/{request.iid}/{'merge' if merge else 'head'}", merge or request.sha
        self.repository.git("update-ref", ref, sha)
        fields = {"merge_request": request, "source_sha": request.sha if merge else ""}
        return self._start(self.specs, ref, sha, "merge_request_event", user, request.base_sha, **fields)

    def open_merge_request(self, source, target=None, title="A change", author=None):
        with self._lock:
            target, author = target or self.default_branch, author or self.person
            for role, branch in (("source", source), ("target", target)):
                if branch not in self.repository.branches():
                    raise Refusal(400, {f"{role}_branch": ["does not exist"]})
            for other in self._open_requests(source):
                if other.target_branch == target:
                    raise Refusal(
                        409, [f"Another open merge request already exists for this source branch: !{other.iid}"]
                    )
            fields = {"source_branch": source, "target_branch": target, "title": title, "author": author}
            request = MergeRequest(id=self.new_id(), iid=len(self.merge_requests) + 1, sha="", **fields)
            request.unprepared = self.preparation
            self.merge_requests.append(request)
            self._refresh(request)
            if not request.unprepared:
                self._try(self.create_request_pipeline, request, author)
            return request

    def merge(self, request):
        with self._lock:
            message = f"Merge branch '{request.source_branch}' into '{request.target_branch}'"
            sha = self.repository.merge(request.target_branch, request.sha, message)
            if request.draft or request.state != "opened" or not sha:
                raise Refusal(405, "405 Method Not Allowed")
            self.repository.git("update-ref", f"refs/heads/{request.target_branch}", sha)
            if request.remove_source_branch:
                self.repository.git("update-ref", "-d", f"refs/heads/{request.source_branch}")
            request.state, request.merge_commit_sha, request.merged_at, request.updated_at = "merged", sha, now(), now()
            return sha

    def retry(self, job, user=None):
        with self._lock:
            return self._enqueue(self._add_job(job.pipeline, job.spec, job.name, node=job.node, user=user))

    def download(self, content):
        if not self.redirect_artifacts:
            return Response(200, content)
        self._stored.append(content)
        return Response(302, b"", {"Location": f"{self._storage.url}/{len(self._stored) - 1}?signature=dummy"})

    def _open_requests(self, branch):
        return [each for each in self.merge_requests if (each.source_branch, each.state) == (branch, "opened")]

    def _refresh(self, request):
        request.sha = self.repository.sha(request.source_branch)
        request.base_sha = self.repository.git("merge-base", request.target_branch, request.sha)
        self.repository.git("update-ref", f"refs/merge-requests/{request.iid}/head", request.sha)

    def _try(self, create, *args):
        try:
            return create(*args)
        except Refusal:
            return None

    def _add(self, ref, sha, source, user, **fields):
        self.pipelines.append(Pipeline(self.new_id(), len(self.pipelines) + 1, ref, sha, source, user, **fields))
        return self.pipelines[-1]

    def _add_job(self, pipeline, spec, name, **fields):
        for earlier in pipeline.jobs:
            earlier.retried |= earlier.name == name
        job = Job(self.new_id(), name, pipeline, spec, **fields)
        pipeline.jobs.append(job)
        self.jobs[job.id] = job
        return job

    def _start(self, specs, ref, sha, source, user, before=None, **fields):
        def included(spec):
            if spec.changes and before:
                changed = self.repository.changed(before, fields.get("source_sha") or sha)
                if not any(fnmatchcase(path, glob.replace("**/", "*")) for path in changed for glob in spec.changes):
                    return False
            ruled = configuration.when(spec.config, self.rule_variables(source, branch), ruled=True)
            return ruled not in ("never", "manual") and (not spec.sources or source in spec.sources)

        branch = fields["merge_request"].source_branch if fields.get("merge_request") else ref
        if self.private_component and user is self.bot:
            raise Refusal(
                400, {"base": ["Component - project does not exist or you don't have sufficient permissions"]}
            )
        if not (specs := list(filter(included, specs))):
            raise Refusal(400, {"base": [_EMPTY]})
        pipeline = self._add(ref, sha, source, user, **fields)
        for spec in specs:
            if spec.child:
                child = self._start(spec.child, ref, sha, "parent_pipeline", user, before, **fields)
                pipeline.bridges.append((self.new_id(), spec, child))
                continue
            for node in range(1, spec.parallel + 1):
                name = f"{spec.name} {node}/{spec.parallel}" if spec.parallel > 1 else spec.name
                self._enqueue(self._add_job(pipeline, spec, name, node=node))
        return pipeline

    def _enqueue(self, job):
        self._queue.append(job)
        self._lock.notify_all()
        return job

    def _work(self):
        def ready():
            return self._queue and not (self.one_slot and any(job.status == "running" for job in self._holding))

        while True:
            with self._lock:
                while not self._closed and not ready():
                    self._lock.wait(0.5)
                if self._closed:
                    return
                if (job := self._queue.pop(0)).status != "pending":
                    continue
                job.status, job.env = "running", job_variables(self, job)
            try:
                script = job.spec.script
                if self.private_submodule and (job.user or job.pipeline.user) is self.bot:
                    result = runner.Result("failed", log=_NO_SUBMODULE)
                else:
                    result = script(job) if callable(script) else runner.run(job, self.repository, job.env)
            except Exception:
                self.problems.append(traceback.format_exc())
                result = runner.Result("failed", failure_reason="runner_system_failure")
            with self._lock:
                if job.status == "running":
                    job.result = result
                    self.finish_job(job, result.status)
                attempts = sum(each.name == job.name for each in job.pipeline.jobs)
                if job.status == "failed" and attempts <= job.spec.retry:
                    self.retry(job)

    def _answer(self, request):
        if self.on_request:
            self.on_request(request)
        with self._lock:
            self.requests.append(request)
            due = (each for each in self.faults if each.times > 0 and each.method == request.method)
            fault = next((each for each in due if re.search(each.pattern, request.path)), None)
            response = self._serve(request) if not fault or fault.after else None
            if fault:
                fault.times -= 1
                response = Response(fault.status, b"Retry later\n", {"Content-Type": "text/plain"})
                if fault.status == 429 and fault.retry_after is not None:
                    response.headers["Retry-After"] = fault.retry_after
            request.status = response.status
            self._lock.notify_all()
            return response

    def _serve(self, request):
        try:
            return dispatch(self, request)
        except Refusal as refusal:
            return Response(refusal.status, refusal.body)
        except Unknown as unknown:
            self.problems.append(f"Unknown request: {request.method} {request.path} {unknown}")
        except Exception:
            self.problems.append(f"{request.method} {request.path}\n{traceback.format_exc()}")
        return Response(418, {"message": self.problems[-1]})

    def _answer_storage(self, request):
        self.storage_requests.append(request)
        return Response(200, self._stored[int(request.path[1:])])
