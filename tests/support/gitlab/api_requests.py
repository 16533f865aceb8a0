"""Merge requests, issues and their notes."""

import re
from functools import partial

from tests.support.gitlab.api_pipelines import brief, full
from tests.support.gitlab.model import REPORTER, Issue, MergeRequest, Refusal, Response, now
from tests.support.gitlab.routing import flag, one, required, route, select

_FILTERS = "state labels search in author_id author_username scope iids order_by sort"
_FILTERS += " created_after created_before updated_after updated_before"
_EDITS = "title description labels add_labels remove_labels assignee_ids state_event"
_ACTIONS = "approve assign assign_reviewer cc close confidential draft label lock merge move ready rebase reopen"
_ACTIONS += " submit_review target_branch title unapprove unassign unlabel"


def _items(gitlab, kind):
    return gitlab.issues if kind == "issues" else gitlab.merge_requests


def _show(gitlab, item):
    kind = "merge_requests" if isinstance(item, MergeRequest) else "issues"
    fields = ("id", "iid", "title", "description", "state", "labels", "author", "created_at", "updated_at")
    shown = {name: getattr(item, name) for name in fields} | {
        "project_id": gitlab.id,
        "web_url": f"{gitlab.web_url}/-/{kind}/{item.iid}",
        "assignees": [user for user in gitlab.users if user["id"] in item.assignee_ids],
        "user_notes_count": len(item.notes),
    }
    if kind == "issues":
        return shown | {"confidential": item.confidential}
    fields = ("source_branch", "target_branch", "sha", "draft", "merge_commit_sha", "merged_at")
    shown |= {name: getattr(item, name) for name in fields}
    return shown | {
        "source_project_id": gitlab.id,
        "target_project_id": gitlab.id,
        "squash_commit_sha": None,
        "prepared_at": None if item.unprepared else item.created_at,
        "force_remove_source_branch": item.remove_source_branch,
        "reviewers": [user for user in gitlab.users if user["id"] in item.reviewer_ids],
    }


def _names(value):
    return [name.strip() for name in (value.split(",") if isinstance(value, str) else value) if name.strip()]


def _execute(gitlab, item, text):
    """Run and record the quick actions in `text`, and return the rest."""
    kept, fence = [], ""
    for line in text.replace("\r", "").split("\n"):
        marker = re.match(r" {0,3}(`{3,}|~{3,})(.*)", line)
        action = re.match(r"/(\w+)(?: +(.*))?$", line.rstrip())
        if marker and not fence:
            fence = marker[1]
        elif marker and marker[1].startswith(fence) and not marker[2].strip():
            fence = ""
        elif action and not fence and action[1].lower() in _ACTIONS.split():
            gitlab.quick_actions.append(line)
            name, argument = action[1].lower(), action[2] or ""
            item.state = {"close": "closed", "reopen": "opened"}.get(name, item.state)
            titles = {"title": argument, "ready": item.title.removeprefix("Draft: "), "draft": f"Draft: {item.title}"}
            item.title = titles.get(name, item.title)
            if name == "target_branch":
                item.target_branch = argument
            continue
        kept.append(line)
    return "\n".join(kept).rstrip()


def _validate(params):
    for name, limit in (("title", 255), ("description", 1_048_576)):
        if len(params.get(name) or "") > limit:
            raise Refusal(400, {name: [f"is too long (maximum is {limit} characters)"]})


def _edit(gitlab, item, params):
    item.title = params.get("title", item.title).strip()
    labels = [*_names(params.get("labels", item.labels)), *_names(params.get("add_labels", ()))]
    item.labels = sorted(set(labels) - set(_names(params.get("remove_labels", ()))))
    for name in {"assignee_ids", "reviewer_ids"} & set(params):
        setattr(item, name, [int(id) for id in params[name]][: 1 if gitlab.free else None])
    for name in {"confidential", "remove_source_branch"} & set(params):
        setattr(item, name, flag(params[name]))
    if "state_event" in params and item.state != "merged":
        item.state = {"close": "closed", "reopen": "opened"}[params["state_event"]]
    if "description" in params:
        item.description = _execute(gitlab, item, params["description"])
    item.updated_at = now()
    return _show(gitlab, item)


@route("GET", "(merge_requests)", f"source_branch target_branch {_FILTERS}", job_token=True)
@route("GET", "(issues)", _FILTERS)
def list_items(gitlab, request, kind):
    params = {name: value for name, value in request.params.items() if value != "all"}
    mine = params.get("scope") == "created_by_me"
    author = request.token.user["id"] if mine else params.get("author_id")

    def wanted(item):
        text = " ".join(getattr(item, name) for name in params.get("in", "title,description").split(","))
        return (
            set(_names(params.get("labels", ()))) <= set(item.labels)
            and params.get("search", "").lower() in text.lower()
            and str(author or item.author["id"]) == str(item.author["id"])
            and params.get("author_username", item.author["username"]) == item.author["username"]
            and str(item.iid) in params.get("iids", [str(item.iid)])
        )

    found = select(filter(wanted, _items(gitlab, kind)), params, "state source_branch target_branch", "created_at")
    return [partial(_show, gitlab, item) for item in found]


@route("GET", r"(merge_requests)/(\d+)", job_token=True)
@route("GET", r"(issues)/(\d+)")
def get_item(gitlab, request, kind, iid):
    item = one(_items(gitlab, kind), "Item", iid=iid)
    if kind == "issues":
        return _show(gitlab, item)
    item.unprepared = max(0, item.unprepared - 1)
    head = next(iter(_pipelines(gitlab, item)), None)
    refs = {"base_sha": item.base_sha, "start_sha": item.base_sha, "head_sha": item.sha}
    return _show(gitlab, item) | {"head_pipeline": head and full(gitlab, head), "diff_refs": refs}


@route("PUT", r"(merge_requests)/(\d+)", f"reviewer_ids remove_source_branch {_EDITS}")
@route("PUT", r"(issues)/(\d+)", f"confidential {_EDITS}", role=REPORTER)
def update_item(gitlab, request, kind, iid):
    _validate(request.params)
    item = one(_items(gitlab, kind), "Item", iid=iid)
    if kind == "merge_requests" and item.unprepared:
        raise Refusal(405, "405 Method Not Allowed")
    return _edit(gitlab, item, request.params)


@route("POST", "merge_requests", f"source_branch target_branch reviewer_ids remove_source_branch squash {_EDITS}")
def create_merge_request(gitlab, request):
    source, target, title = required(request, "source_branch", "target_branch", "title")
    _validate(request.params)
    return _edit(gitlab, gitlab.open_merge_request(source, target, title, request.token.user), request.params)


@route("POST", "issues", f"confidential {_EDITS}", role=REPORTER)
def create_issue(gitlab, request):
    (title,) = required(request, "title")
    _validate(request.params)
    gitlab.issues.append(Issue(id=gitlab.new_id(), iid=len(gitlab.issues) + 1, title=title, author=request.token.user))
    return _edit(gitlab, gitlab.issues[-1], request.params)


@route("PUT", r"merge_requests/(\d+)/merge", "sha")
def merge(gitlab, request, iid):
    gitlab.merge(item := one(gitlab.merge_requests, "Merge Request", iid=iid))
    return _show(gitlab, item)


def _pipelines(gitlab, item):
    own = (each for each in gitlab.pipelines if each.merge_request is item or each.ref == item.source_branch)
    return [each for each in own if each.source != "parent_pipeline"][::-1]


@route("GET", r"merge_requests/(\d+)/pipelines")
def list_request_pipelines(gitlab, request, iid):
    return [brief(gitlab, each) for each in _pipelines(gitlab, one(gitlab.merge_requests, "Merge Request", iid=iid))]


@route("POST", r"merge_requests/(\d+)/pipelines")
def create_request_pipeline(gitlab, request, iid):
    item = one(gitlab.merge_requests, "Merge Request", iid=iid)
    if item.state != "opened" or item.unprepared:
        raise Refusal(405, "405 Method Not Allowed")
    return Response(200, full(gitlab, gitlab.create_request_pipeline(item, request.token.user)))


@route("GET", r"merge_requests/(\d+)/(diffs|commits)")
def list_changes(gitlab, request, iid, kind):
    item, repository = one(gitlab.merge_requests, "Merge Request", iid=iid), gitlab.repository
    return (
        repository.diffs(item.base_sha, item.sha) if kind == "diffs" else repository.log(f"{item.base_sha}..{item.sha}")
    )


@route("GET", r"(merge_requests|issues)/(\d+)/notes", "sort order_by")
def list_notes(gitlab, request, kind, iid):
    notes = one(_items(gitlab, kind), "Item", iid=iid).notes
    return list(notes) if request.params.get("sort") == "asc" else notes[::-1]


@route("POST", r"(merge_requests|issues)/(\d+)/notes()", "body", role=REPORTER)
@route("PUT", r"(merge_requests|issues)/(\d+)/notes/(\d+)", "body", role=REPORTER)
def write_note(gitlab, request, kind, iid, id):
    item = one(_items(gitlab, kind), "Item", iid=iid)
    (body,) = required(request, "body")
    if len(body) > 1_000_000:
        raise Refusal(400, {"note": ["is too long (maximum is 1000000 characters)"]})
    note = next((note for note in item.notes if str(note["id"]) == id), None)
    if id and not note:
        raise Refusal(404, "404 Note Not Found")
    if note and note["author"] != request.token.user:
        raise Refusal(403, "403 Forbidden")
    if not note:
        item.notes.append(note := {"id": gitlab.new_id(), "author": request.token.user, "created_at": now()})
    note |= {"body": _execute(gitlab, item, body), "system": False, "updated_at": now(), "noteable_iid": item.iid}
    return note
