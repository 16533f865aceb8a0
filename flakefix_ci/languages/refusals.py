"""What to tell someone whose test command flakefix cannot drive: its name, and the nearest command that it can."""

import os
import re
import shlex
from collections.abc import Sequence

from flakefix_ci.domain.errors import InfrastructureError

_GENERIC = "have it write a JUnit report and set `junit`, for the generic runner (see docs/runners.md)"
_ELSEWHERE = ("docker", "docker-compose", "podman", "podman-compose", "kubectl", "ssh", "vagrant", "dagger", "earthly")
# The runners that have no adapter, by the command that runs the same tests, if there is one.
_KNOWN = {
    "python -m unittest": "nose2|nosetests|trial|stestr|testr|green|zope-testrunner",
    "bundle exec rspec": "parallel_rspec|turbo_tests|knapsack_pro|flatware",
    "bundle exec rake test": "parallel_test",
    "npm test --workspaces": "lerna|nx|rush",
    "go test ./...": "ginkgo|richgo",
    "": "ava|tap|tape|uvu|jasmine|karma|cypress|qunit|wdio|web-test-runner|(ng|bun|deno) test|behave|robot|cucumber"
    "|cucumber-js|cargo|dotnet|phpunit|pest|artisan|(mix|swift|dart|flutter|lein) test|sbt|bazel|bazelisk|ctest|ant",
}
_STARTERS = re.compile(r"npx|bunx|npm|pnpm|yarn|bundle|exec|run|uv|php|node|python[\d.]*|-.*")


def refuse_remote(words: Sequence[str]) -> None:
    if words and (program := os.path.basename(words[0])) in _ELSEWHERE:
        raise InfrastructureError(
            f"flakefix cannot drive tests through {program}: they would run outside its scratch copy, on code "
            "without the patch. Run flakefix where the tests run, and give it the command that is run there."
        )


def refuse_known(words: Sequence[str], nearest: Sequence[str]) -> None:
    """Raises if the command starts a test runner that has no adapter, so that its suite is not run for nothing."""
    names = [os.path.basename(word) for word in words]
    for start, name in enumerate(names):
        for same_tests, pattern in _KNOWN.items():
            if found := re.match(rf"({pattern})( |$)", " ".join(names[start:])):
                instead = same_tests or (shlex.join(nearest) if nearest != ("npm", "test") else "")
                raise InfrastructureError(f"flakefix has no adapter for {found[1]}. {_advice(instead)}")
        if not _STARTERS.fullmatch(name):
            return


def unknown(command: Sequence[str], nearest: Sequence[str]) -> str:
    instead = shlex.join(nearest) if tuple(nearest) != tuple(command) else ""
    return (
        f"`{shlex.join(command)}` started no test runner that flakefix can drive. "
        f"If it hides one, set `runner`. {_advice(instead)}"
    )


def hidden(command: Sequence[str], tool: str, line: Sequence[str]) -> InfrastructureError:
    return InfrastructureError(
        f"flakefix cannot drive {tool} through `{shlex.join(command)}`. {_advice(shlex.join(line))}"
    )


def _advice(instead: str) -> str:
    if instead:
        return f"The nearest command that it can drive is `{instead}`. Give that, or {_GENERIC}."
    return f"To run it as it is, {_GENERIC}."
