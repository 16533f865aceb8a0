"""Whether a job would start in a pipeline, by its rules. None means that only GitLab can tell."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from flakefix_ci.hosts.gitlab.ci_file import CiFile, Table, items, table
from flakefix_ci.workspace import BRANCH_PREFIX

BRANCH = f"{BRANCH_PREFIX}example"
ON_OUR_BRANCH = r"$CI_COMMIT_REF_NAME =~ /^flakefix\//"
REQUEST = "merge_request_event"
ROUTES = ("pipeline", "api", REQUEST)
"""The ways to start a pipeline that verifies a patch, each named by its source, in the order they are tried."""
_SOURCES = {"pipeline": "pipelines", "api": "api", "push": "pushes", "schedule": "schedules"}
"""Their names in `only` and `except`."""
_TOKEN = re.compile(r"""\$\{?\w+\}?|"[^"]*"|'[^']*'|/(?:\\.|[^/\\])*/[ismU]*|null|[=!][=~]|&&|\|\||[()!]|\S""")
_ABSENT = ("CI_COMMIT_TAG", "CI_COMMIT_BRANCH", "CI_OPEN_MERGE_REQUESTS", "CI_EXTERNAL_PULL_REQUEST_IID")

Answer = bool | None


@dataclass(frozen=True)
class Occasion:
    """A pipeline that might be created."""

    source: str
    default_branch: str
    branch: str = BRANCH
    request: bool = False
    """Whether it is a merge request's pipeline, or a child of one."""
    proposed: bool = False
    """Whether the branch has an open merge request."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Variables that outrank those of the configuration, as the project's do."""

    @property
    def predefined(self) -> dict[str, str]:
        request = {"IID": "1", "ID": "1", "SOURCE_BRANCH_NAME": self.branch, "TARGET_BRANCH_NAME": self.default_branch}
        request |= {"PROJECT_ID": "1", "SOURCE_PROJECT_ID": "1", "LABELS": "flakefix"}
        values = {f"MERGE_REQUEST_{name}": value for name, value in request.items()} if self.request else {}
        values |= {} if self.request else {"COMMIT_BRANCH": self.branch}
        values |= {"OPEN_MERGE_REQUESTS": "project!1"} if self.request or self.proposed else {}
        values |= {"PIPELINE_SOURCE": self.source, "DEFAULT_BRANCH": self.default_branch}
        values |= {"COMMIT_REF_NAME": self.branch, "COMMIT_REF_SLUG": self.branch.replace("/", "-")}
        values |= {"COMMIT_REF_PROTECTED": str(self.branch == self.default_branch).lower()}
        values |= dict.fromkeys(("COMMIT_MESSAGE", "COMMIT_TITLE"), "Fix a test")
        return {"CI": "true", "GITLAB_CI": "true"} | {f"CI_{name}": value for name, value in values.items()}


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


_Variables = Mapping[str, str | _Unknown]


class _Expression:
    def __init__(self, text: str, variables: _Variables) -> None:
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


def holds(condition: object, variables: _Variables) -> Answer:
    """The value of a `rules:if` expression. A variable that only the project's settings define counts as unset."""
    try:
        return _Expression(str(condition), variables).evaluate()
    except RecursionError:
        return None


def runs_on_our_branch(ci: CiFile, job: Table, default_branch: str) -> Answer:
    """Whether the job starts by itself in any kind of pipeline that we can have."""
    return any_of(starts(ci, job, Occasion(each, default_branch, request=each == REQUEST)) for each in ROUTES)


def starts(ci: CiFile, job: Table, occasion: Occasion) -> Answer:
    """Whether it starts by itself. `changes` and `exists` hold."""
    workflow = items(table(ci.config.get("workflow")).get("rules"))
    shared = {**occasion.predefined, **ci.variables({}), **occasion.settings}
    created = _by_rules(workflow, "always", shared) if workflow else True
    matrix = (name for each in items(table(job.get("parallel")).get("matrix")) for name in table(each))
    variables: _Variables = {
        **shared,
        **_set_by(workflow, shared),
        **CiFile({}).variables(job),
        **dict.fromkeys(matrix, _Unknown()),
        **occasion.settings,
    }
    when = job.get("when") or "on_success"
    if rules := items(job.get("rules")):
        return _all_of([created, _by_rules(rules, when, variables)])
    only, excepted = policy(job.get("only")), policy(job.get("except"))
    if not workflow and not only:
        only = {"refs": ["branches"]}
    wanted = _all_of(_by_policy(key, each, occasion, variables) for key, each in only.items())
    barred = any_of(_by_policy(key, each, occasion, variables) for key, each in excepted.items() if key != "changes")
    return _all_of([created, wanted, _not(barred), when not in ("manual", "never")])


def _set_by(workflow: list[object], variables: _Variables) -> _Variables:
    """The variables of the workflow rule that matches."""
    doubtful: dict[str, _Unknown] = {}
    for rule in map(table, workflow):
        matches, own = holds(rule["if"], variables) if "if" in rule else True, CiFile({}).variables(rule)
        if matches and not doubtful and not {"changes", "exists"} & set(rule):
            return own
        if matches is not False:
            doubtful |= dict.fromkeys(own, _Unknown())
    return doubtful


def _by_rules(rules: list[object], when: object, variables: _Variables) -> Answer:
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


def _by_policy(key: str, value: object, occasion: Occasion, variables: _Variables) -> Answer:
    if key == "variables":
        return any_of(holds(each, variables) for each in items(value))
    if key != "refs":
        return True
    refs = [str(each).partition("@")[0] for each in items(value)]
    if occasion.request:
        return "merge_requests" in refs
    names = {_SOURCES.get(occasion.source), "branches", occasion.branch}
    return any_of(_search(ref, occasion.branch) if ref.startswith("/") else ref in names for ref in refs)
