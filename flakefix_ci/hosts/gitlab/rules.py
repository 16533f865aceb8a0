"""Whether a job would run on one of our branches. None means that only GitLab can tell."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from flakefix_ci.hosts.gitlab.ci_file import CiFile, Table, items, table
from flakefix_ci.workspace import BRANCH_PREFIX

BRANCH = f"{BRANCH_PREFIX}example"
ON_OUR_BRANCH = r"$CI_COMMIT_REF_NAME =~ /^flakefix\//"
# The sources of the pipelines that can verify a patch, each with its name in `only` and `except`.
_SOURCES = {"pipeline": "pipelines", "api": "api", "merge_request_event": "merge_requests"}
_TOKEN = re.compile(r"""\$\{?\w+\}?|"[^"]*"|'[^']*'|/(?:\\.|[^/\\])*/[ismU]*|null|[=!][=~]|&&|\|\||[()!]|\S""")
_ABSENT = ("CI_COMMIT_TAG", "CI_COMMIT_BRANCH", "CI_OPEN_MERGE_REQUESTS", "CI_EXTERNAL_PULL_REQUEST_IID")

Answer = bool | None


def any_of(answers: Iterable[Answer]) -> Answer:
    found = set(answers)
    return True if True in found else None if None in found else False


def _all_of(answers: Iterable[Answer]) -> Answer:
    return _not(any_of(map(_not, answers)))


def _not(answer: Answer) -> Answer:
    return None if answer is None else not answer


@dataclass(frozen=True)
class _Unknown:
    """The value of a predefined variable that depends on the server or the commit."""


class _Expression:
    def __init__(self, text: str, variables: Mapping[str, str]) -> None:
        self._tokens, self._variables = _TOKEN.findall(text)[::-1], variables

    def evaluate(self) -> Answer:
        answer = self._either()
        return None if self._tokens else answer

    def _take(self, *wanted: str) -> str:
        return str(self._tokens.pop()) if self._tokens and self._tokens[-1] in wanted else ""

    def _either(self) -> Answer:
        answers = [self._both()]
        while self._take("||"):
            answers.append(self._both())
        return any_of(answers)

    def _both(self) -> Answer:
        answers = [self._comparison()]
        while self._take("&&"):
            answers.append(self._comparison())
        return _all_of(answers)

    def _comparison(self) -> Answer:
        if self._take("!"):
            return _not(self._comparison())
        if self._take("("):
            answer = self._either()
            return answer if self._take(")") else None
        left = self._value()
        operator = self._take("==", "!=", "=~", "!~")
        right = self._value() if operator else None
        if isinstance(left, _Unknown) or isinstance(right, _Unknown):
            return None
        if not operator:
            return bool(left)
        answer = left == right if operator.endswith("=") else _search(right or "", left or "")
        return _not(answer) if operator.startswith("!") else answer

    def _value(self) -> str | _Unknown | None:
        token: str = self._tokens.pop() if self._tokens else ""
        if token == "null":
            return None
        if len(token) < 2 or token[0] not in "$/'\"":
            return _Unknown()
        if token[0] != "$":
            return token if token[0] == "/" else token[1:-1]
        name = token.strip("${}")
        if name in self._variables:
            return self._variables[name]
        no_request = name.startswith("CI_MERGE_REQUEST_") and "CI_MERGE_REQUEST_IID" not in self._variables
        return _Unknown() if name.startswith(("CI_", "GITLAB_")) and name not in _ABSENT and not no_request else None


def _search(pattern: str, text: str) -> Answer:
    found = re.fullmatch(r"/(.*)/([ismU]*)", pattern, re.DOTALL)
    try:
        return found and re.search(found[1], text, re.IGNORECASE if "i" in found[2] else 0) is not None
    except (re.error, OverflowError):
        return None


def holds(condition: object, variables: Mapping[str, str]) -> Answer:
    """The value of a `rules:if` expression. A variable that only the project's settings define counts as unset."""
    try:
        return _Expression(str(condition), variables).evaluate()
    except RecursionError:
        return None


def runs_on_our_branch(ci: CiFile, job: Table, default_branch: str) -> Answer:
    """Whether the job starts by itself in any kind of pipeline that we can have. `changes` and `exists` hold."""
    return any_of(_runs(ci, job, _predefined(source, default_branch)) for source in _SOURCES)


def _predefined(source: str, default_branch: str) -> dict[str, str]:
    request = {"IID": "1", "ID": "1", "SOURCE_BRANCH_NAME": BRANCH, "TARGET_BRANCH_NAME": default_branch}
    own = {f"MERGE_REQUEST_{name}": value for name, value in request.items()} | {"OPEN_MERGE_REQUESTS": "project!1"}
    values = own if source == "merge_request_event" else {"COMMIT_BRANCH": BRANCH}
    values |= {"PIPELINE_SOURCE": source, "DEFAULT_BRANCH": default_branch, "COMMIT_REF_PROTECTED": "false"}
    values |= {"COMMIT_REF_NAME": BRANCH, "COMMIT_REF_SLUG": BRANCH.replace("/", "-"), "COMMIT_MESSAGE": "Fix a test"}
    return {"CI": "true", "GITLAB_CI": "true"} | {f"CI_{name}": value for name, value in values.items()}


def _runs(ci: CiFile, job: Table, predefined: Mapping[str, str]) -> Answer:
    workflow = items(table(ci.config.get("workflow")).get("rules"))
    created = _by_rules(workflow, "always", {**predefined, **ci.variables({})}) if workflow else True
    variables, when = {**predefined, **ci.variables(job)}, job.get("when", "on_success")
    if rules := items(job.get("rules")):
        return _all_of([created, _by_rules(rules, when, variables)])
    only, excepted = policy(job.get("only")), policy(job.get("except"))
    if not workflow and not only:
        only = {"refs": ["branches"]}
    wanted = _all_of(_by_policy(key, each, variables) for key, each in only.items())
    barred = any_of(_by_policy(key, each, variables) for key, each in excepted.items() if key != "changes")
    return _all_of([created, wanted, _not(barred), when not in ("manual", "never")])


def _by_rules(rules: list[object], when: object, variables: Mapping[str, str]) -> Answer:
    """The first rule that matches decides. One that may match leaves a doubt only if it would decide otherwise."""
    possible = set()
    for rule in map(table, rules):
        matches = holds(rule["if"], variables) if "if" in rule else True
        runs = rule.get("when", when) not in ("manual", "never")
        if matches is not False:
            possible.add(runs)
        if matches and (runs or not {"changes", "exists"} & set(rule)):
            break
    else:
        possible.add(False)
    return possible.pop() if len(possible) == 1 else None


def policy(value: object) -> Table:
    """`only` or `except` in its long form."""
    return value if isinstance(value, dict) else {"refs": items(value)} if value else {}


def _by_policy(key: str, value: object, variables: Mapping[str, str]) -> Answer:
    if key == "variables":
        return any_of(holds(each, variables) for each in items(value))
    if key != "refs":
        return True
    names = {_SOURCES[variables["CI_PIPELINE_SOURCE"]]}
    if "CI_COMMIT_BRANCH" not in variables:
        return any(str(each) in names for each in items(value))
    refs = (str(each).partition("@")[0] for each in items(value))
    return any_of(_search(ref, BRANCH) if ref.startswith("/") else ref in {*names, "branches"} for ref in refs)


def deployments(ci: CiFile, default_branch: str) -> dict[str, Table]:
    """The jobs that look like deployments, and may run on our branches."""

    def deploys(name: str, job: Table) -> bool:
        environment = job.get("environment")
        if environment:
            return bool(table(environment).get("action", "start") == "start")
        named = re.search(r"\b(deploy|publish|release|pages)\b", f"{name} {job.get('stage')}".replace("_", " "), re.I)
        return bool(named) and not table(table(job.get("artifacts")).get("reports")).get("junit")

    found = {name: job for name, job in ci.jobs.items() if deploys(name, job)}
    return {name: job for name, job in found.items() if runs_on_our_branch(ci, job, default_branch) is not False}
