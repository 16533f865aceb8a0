"""The project, its people, settings, repository and packages."""

from tests.support.gitlab.model import DEVELOPER, MAINTAINER, REPORTER, Refusal, Response, now
from tests.support.gitlab.routing import required, route

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


@route("GET", "/(?:version|metadata)")
def get_version(gitlab, request):
    return {"version": gitlab.version, "revision": "stand-in"}


@route("GET", "/user")
def get_own_user(gitlab, request):
    user = request.token.user
    return user | dict.fromkeys(("email", "commit_email"), f"{user['username']}@noreply.example.com")


@route("GET", "/users", "username search")
def list_users(gitlab, request):
    name, part = request.params.get("username", "").lower(), request.params.get("search", "").lower()
    found = [user for user in gitlab.users if name in ("", user["username"].lower())]
    return [user for user in found if part in user["username"].lower() or part == user["public_email"]]


@route("GET", "/personal_access_tokens/self")
def get_own_token(gitlab, request):
    token = request.token
    shown = {"id": 1, "name": "flakefix", "revoked": False, "active": True, "user_id": token.user["id"]}
    return shown | {"scopes": list(token.scopes), "expires_at": token.expires_at}


@route("GET", "")
def get_project(gitlab, request):
    return {
        "id": gitlab.id,
        "path_with_namespace": gitlab.path,
        "default_branch": gitlab.default_branch,
        "visibility": gitlab.visibilities[0],
        "web_url": gitlab.web_url,
        "http_url_to_repo": f"{gitlab.web_url}.git",
        "issues_enabled": True,
        "merge_pipelines_enabled": gitlab.merged_results,
        "permissions": {"project_access": {"access_level": request.token.role}, "group_access": None},
    }


@route("GET", r"members/all/(\d+)")
def get_member(gitlab, request, id):
    roles = {token.user["id"]: token.role for token in gitlab.tokens.values()}
    for user in gitlab.users:
        if user["id"] == int(id):
            return user | {"access_level": roles.get(user["id"], DEVELOPER)}
    raise Refusal(404, "404 Not found")


@route("GET", "variables", role=MAINTAINER)
def list_variables(gitlab, request):
    defaults = {"variable_type": "env_var", "protected": False, "masked": False, "environment_scope": "*"}
    return [defaults | variable for variable in gitlab.variables]


@route("POST", "variables", "key value protected masked raw environment_scope", role=MAINTAINER)
def create_variable(gitlab, request):
    key, value = required(request, "key", "value")
    scope = request.params.get("environment_scope", "*")
    if any((each["key"], each.get("environment_scope", "*")) == (key, scope) for each in gitlab.variables):
        raise Refusal(400, {"key": [f"({key}) has already been taken"]})
    if request.params.get("masked") and len(value) < 8:
        raise Refusal(400, {"value": ["is invalid"]})
    gitlab.variables.append(dict(request.params))
    return gitlab.variables[-1]


@route("POST", "pipeline_schedules", "description ref cron")
def create_schedule(gitlab, request):
    _, ref, _ = required(request, "description", "ref", "cron")
    if ref in gitlab.protected and request.token.role < MAINTAINER:
        raise Refusal(403, "403 Forbidden")
    gitlab.schedules.append(request.params | {"owner": request.token.user})
    return gitlab.schedules[-1]


@route("POST", "repository/commits", "branch start_branch commit_message actions")
def create_commit(gitlab, request):
    branch, start, message, actions = required(request, "branch", "start_branch", "commit_message", "actions")
    if branch in gitlab.repository.branches():
        raise Refusal(400, f"A branch called '{branch}' already exists.")
    for each in actions:
        if (gitlab.repository.read(start, each["file_path"]) is None) != (each["action"] == "create"):
            raise Refusal(400, "A file with this name already exists, or doesn't exist")
    files = {each["file_path"]: each["content"] for each in actions}
    return _commit(gitlab, gitlab.commit(files, branch, message))


@route("GET", "protected_branches")
def list_protected_branches(gitlab, request):
    return [{"id": id, "name": name} for id, name in enumerate(sorted(gitlab.protected), 1)]


@route("GET", "pipeline_schedules", "scope")
def list_schedules(gitlab, request):
    return [
        {"id": id, "active": True, "ref": gitlab.default_branch} | each for id, each in enumerate(gitlab.schedules, 1)
    ]


def _commit(gitlab, ref):
    if not (sha := gitlab.repository.sha(ref)):
        raise Refusal(404, "404 Commit Not Found")
    return gitlab.repository.log("-1", sha)[0] | {"web_url": f"{gitlab.web_url}/-/commit/{sha}"}


@route("GET", "repository/branches/([^/]+)")
def get_branch(gitlab, request, name):
    if name not in gitlab.repository.branches():
        raise Refusal(404, "404 Branch Not Found")
    flags = {"protected": name in gitlab.protected, "default": name == gitlab.default_branch}
    return {"name": name, "commit": _commit(gitlab, name), "web_url": f"{gitlab.web_url}/-/tree/{name}", **flags}


@route("GET", "repository/branches", "search")
def list_branches(gitlab, request):
    part = request.params.get("search", "")
    return [get_branch(gitlab, request, name) for name in gitlab.repository.branches() if part in f"^{name}$"]


@route("GET", "repository/commits", "ref_name path")
def list_commits(gitlab, request):
    sha = gitlab.repository.sha(request.params.get("ref_name", "HEAD"))
    return gitlab.repository.log(sha, "--", request.params.get("path", ".")) if sha else []


@route("GET", "repository/commits/([^/]+)")
def get_commit(gitlab, request, ref):
    return _commit(gitlab, ref)


@route("GET", "repository/commits/([^/]+)/diff")
def get_commit_diff(gitlab, request, ref):
    commit = _commit(gitlab, ref)
    return gitlab.repository.diffs(next(iter(commit["parent_ids"]), _EMPTY_TREE), commit["id"])


@route("GET", "repository/compare", "from to")
def compare(gitlab, request):
    start, end = (_commit(gitlab, ref)["id"] for ref in required(request, "from", "to"))
    base = gitlab.repository.git("merge-base", start, end)
    return {
        "commits": gitlab.repository.log("--reverse", f"{base}..{end}"),
        "diffs": gitlab.repository.diffs(base, end),
    }


@route("GET", "repository/files/([^/]+)/raw", "ref")
def get_file(gitlab, request, path):
    if (content := gitlab.repository.read(request.params.get("ref", "HEAD"), path)) is None:
        raise Refusal(404, "404 File Not Found")
    return Response(200, content)


@route("GET", "repository/commits/([^/]+)/comments")
def list_commit_comments(gitlab, request, ref):
    sha = _commit(gitlab, ref)["id"]
    return [comment for comment in gitlab.commit_comments if comment["sha"] == sha]


@route("POST", "repository/commits/([^/]+)/comments", "note path line line_type")
def create_commit_comment(gitlab, request, ref):
    required(request, "note")
    gitlab.commit_comments.append({"sha": _commit(gitlab, ref)["id"], "author": request.token.user, **request.params})
    return gitlab.commit_comments[-1]


@route("GET", "repository/commits/([^/]+)/discussions")
def list_commit_threads(gitlab, request, ref):
    notes = (each for each in list_commit_comments(gitlab, request, ref) if "body" in each)
    return [{"id": f"{note['id']:040x}", "individual_note": False, "notes": [note]} for note in notes]


@route("POST", "repository/commits/([^/]+)/discussions", "body", role=REPORTER)
def create_commit_thread(gitlab, request, ref):
    (body,) = required(request, "body")
    note = {"id": gitlab.new_id(), "sha": _commit(gitlab, ref)["id"], "author": request.token.user, "body": body}
    gitlab.commit_comments.append(note)
    return list_commit_threads(gitlab, request, ref)[-1]


@route("PUT", r"repository/commits/([^/]+)/discussions/(\w+)/notes/(\d+)", "body", role=REPORTER)
def update_commit_thread(gitlab, request, ref, thread, id):
    for each in list_commit_threads(gitlab, request, ref):
        if (each["id"], (note := each["notes"][0])["id"]) == (thread, int(id)):
            if note["author"] != request.token.user:
                raise Refusal(403, "403 Forbidden")
            (note["body"],) = required(request, "body")
            return note
    raise Refusal(404, "404 Note Not Found")


_FILE = r"packages/generic/([\w.+-]+)/([\w.+-]+)/([^/]+)"


@route("PUT", _FILE, "status select", job_token=True)
def upload_package(gitlab, request, name, version, file):
    package = next((each for each in gitlab.packages if (each["name"], each["version"]) == (name, version)), None)
    if not package:
        package = {"id": gitlab.new_id(), "name": name, "version": version, "created_at": now(), "files": []}
        gitlab.packages.append(package)
    package["files"].append((file, request.body))
    return Response(201, {"message": "201 Created"})


@route("GET", _FILE, job_token=True)
def download_package(gitlab, request, name, version, file):
    for package in gitlab.packages:
        if (package["name"], package["version"]) == (name, version) and file in dict(package["files"]):
            return gitlab.download(dict(package["files"])[file])
    raise Refusal(404, "404 Package Not Found")


@route("GET", "packages", "package_name package_type package_version order_by sort", job_token=True)
def list_packages(gitlab, request):
    params = request.params
    found = [
        {key: value for key, value in package.items() if key != "files"} | {"package_type": "generic"}
        for package in gitlab.packages
        if params.get("package_name", "") in package["name"]
        and params.get("package_version") in (None, package["version"])
    ]
    return sorted(
        found, key=lambda each: each[params.get("order_by", "created_at")], reverse=params.get("sort") == "desc"
    )
