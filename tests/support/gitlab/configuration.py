"""From the text of a CI file to its jobs, with GitLab's objections. It shares no code with the product's reader."""

import functools
import re
from pathlib import Path

import yaml

TEMPLATES = Path(__file__).parents[3] / "templates"
_GLOBALS = {"default", "include", "stages", "variables", "workflow", "image", "services", "cache", "before_script"}
_COMMON = "extends stage only except rules variables inherit allow_failure when needs resource_group environment"
_COMMON += " interruptible parallel"
_JOB = "tags script image services start_in artifacts cache dependencies before_script after_script hooks coverage"
_JOB += " retry timeout release id_tokens publish pages"
_LATER = {"manual_confirmation": (17, 1), "run": (17, 3), "inputs": (18, 10)}
_MOST_NEEDS = 50


class Invalid(Exception):
    """No pipeline can be made of it."""


class Reference(tuple):
    pass


class _Loader(yaml.CSafeLoader):
    pass


_Loader.add_constructor("!reference", lambda loader, node: Reference(loader.construct_sequence(node)))


@functools.cache
def _documents(text):
    return list(yaml.load_all(text, _Loader))


def listed(value):
    return [x for each in value for x in listed(each)] if isinstance(value, list) else [] if value is None else [value]


def _merge(base, over):
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return {**base, **{key: _merge(base.get(key), value) for key, value in over.items()}}


def jobs_of(config):
    return {name: job for name, job in config.items() if name not in _GLOBALS and not name.startswith(".")}


def resolve(text, version, component=lambda address: None, local=lambda path: None):
    """The merged configuration. `component` may refuse an address, and `local` gives a file of the repository."""

    def load(text, given):
        *header, body = _documents(text)
        body = _interpolated(body, _inputs(header[0]["spec"]["inputs"], given, version)) if header else body
        config = {}
        for each in listed(body.get("include")):
            each = {"local": each} if isinstance(each, str) else each
            if "component" in each:
                component(each["component"])
                found = (TEMPLATES / f"{each['component'].rpartition('/')[2].partition('@')[0]}.yml").read_text()
            elif (found := local(each["local"].lstrip("/"))) is None:
                raise Invalid(f"Local file `{each['local']}` does not exist!")
            config = _merge(config, load(found, each.get("inputs", {})))
        return _merge(config, {key: value for key, value in body.items() if key != "include"})

    def extended(name):
        if name not in written:
            raise Invalid(f"unknown keys in `extends` ({name})")
        bases = listed(written[name].get("extends")) if isinstance(written[name], dict) else []
        return functools.reduce(_merge, [*map(extended, bases), written[name]])

    def filled(node):
        if isinstance(node, Reference):
            return filled(functools.reduce(lambda each, key: each[key], node[1:], extended(node[0])))
        if isinstance(node, dict):
            return {key: filled(value) for key, value in node.items()}
        return list(map(filled, node)) if isinstance(node, list) else node

    written = load(text, {})
    config = {name: filled(extended(name)) for name in written}
    for name, job in jobs_of(config).items():
        if objection := next(_objections(job, config, version), None):
            raise Invalid(f"jobs:{name} {objection}")
    return config


def _inputs(specs, given, version):
    if unknown := set(given) - set(specs):
        raise Invalid(f"unknown input arguments: {', '.join(unknown)}")
    for name, spec in specs.items():
        for value in (spec["default"], given.get(name, spec["default"])) if "regex" in spec else ():
            # No regex matches the empty text on older servers. The stand-in takes those to be all of 17.
            if not re.search(spec["regex"], value) or (not value and version < (18, 0)):
                raise Invalid(f"`{name}` input: value does not match required RegEx pattern")
    return {name: given.get(name, spec["default"]) for name, spec in specs.items()}


def _interpolated(node, values):
    if isinstance(node, dict):
        return {_interpolated(key, values): _interpolated(value, values) for key, value in node.items()}
    if isinstance(node, list):
        return [_interpolated(each, values) for each in node]
    if not isinstance(node, str):
        return node
    if whole := re.fullmatch(r"\$\[\[ inputs\.(\w+) \]\]", node):
        return values[whole[1]]

    def text(found):
        return str(value).lower() if isinstance(value := values[found[1]], bool) else str(value)

    return re.sub(r"\$\[\[ inputs\.(\w+) \]\]", text, node)


def copies(job):
    """How many jobs `parallel` makes of it."""
    parallel = job.get("parallel") or 1
    if isinstance(parallel, int):
        return parallel
    return sum(functools.reduce(lambda n, x: n * len(listed(x)), each.values(), 1) for each in parallel["matrix"])


def resource_group(job):
    """A name that is not valid is dropped, with no error."""
    name = job.get("resource_group")
    return name if name and re.fullmatch(r"[\w/${}. -]+", name, re.ASCII) else None


def _objections(job, config, version):
    """A key counts even if it is null, except where GitLab says otherwise."""
    own = {"trigger"} if "trigger" in job and "script" not in job else set(_JOB.split())
    own |= {key for key, since in _LATER.items() if version >= since}
    if unknown := set(job) - own - set(_COMMON.split()):
        yield f"config contains unknown keys: {', '.join(sorted(unknown))}"
    if len({"script", "run", "trigger"} & set(job)) != 1:
        yield "config should have just one of script, run and trigger"
    if job.get("rules") and any(job.get(key) is not None for key in ("only", "except", "start_in")):
        yield "config key may not be used with `rules`"
    if (job.get("when") == "delayed") != bool(job.get("start_in")):
        yield "start in should be a duration, with `when: delayed` alone"
    if job.get("publish") and not job.get("pages"):
        yield "publish can only be used within a `pages` job"
    stages = [".pre", *config.get("stages", ["build", "test", "deploy"]), ".post"]
    if job.get("stage", "test") not in stages:
        yield "chosen stage does not exist"
    needed = [each if isinstance(each, str) else each["job"] for each in listed(job.get("needs"))]
    if sum(copies(config.get(name, {})) for name in needed) > _MOST_NEEDS:
        yield f"one job can only need {_MOST_NEEDS} others"
    if "needs" in job and needed and set(job.get("dependencies") or ()) - set(needed):
        yield "dependencies should be part of needs"
    for include in listed(job["trigger"].get("include")) if isinstance(job.get("trigger"), dict) else ():
        if isinstance(include, dict) and "job" in include and copies(config[include["job"]]) > 1:
            yield f"undefined dependency: {include['job']}"


def _holds(expression, variables):
    """As a Python expression. Tests write these, so they can be trusted."""
    python = re.sub(
        r"""(\$\w+) ([=!])~ /((?:\\.|[^/])*)/|"[^"]*"|\$\w+|&&|\|\||null""",
        lambda found: (
            f"({'not ' * (found[2] == '!')}re.search({found[3]!r}, get({found[1][1:]!r}) or ''))"
            if found[1]
            else f"get({found[0][1:]!r})"
            if found[0][0] == "$"
            else {"&&": "and", "||": "or", "null": "None"}.get(found[0], found[0])
        ),
        expression,
    )
    return eval(python, {"re": re, "get": variables.get})


def when(job, variables, ruled=False):
    """How the job runs in a pipeline with these variables, or "never". `ruled`: there are workflow rules."""
    own = job.get("when") or "on_success"
    if not job.get("rules"):
        return own if ruled or "CI_MERGE_REQUEST_IID" not in variables else "never"
    matching = (rule for rule in listed(job["rules"]) if "if" not in rule or _holds(rule["if"], variables))
    return next((rule.get("when", own) for rule in matching), "never")


def plan(config, variables):
    """The `when` of each job of the pipeline. Empty if there is none, as when all its jobs would be .pre or .post."""
    workflow = config.get("workflow", {})
    if when(workflow, variables, ruled=True) == "never":
        return {}
    found = {name: when(job, variables, bool(workflow.get("rules"))) for name, job in jobs_of(config).items()}
    found = {name: each for name, each in found.items() if each != "never"}
    return found if any(config[name].get("stage") not in (".pre", ".post") for name in found) else {}


def predefined(source, branch, default_branch="main"):
    values = {"PIPELINE_SOURCE": source, "COMMIT_REF_NAME": branch, "DEFAULT_BRANCH": default_branch}
    values |= {"MERGE_REQUEST_IID": "1"} if source == "merge_request_event" else {"COMMIT_BRANCH": branch}
    return {f"CI_{name}": value for name, value in values.items()}
