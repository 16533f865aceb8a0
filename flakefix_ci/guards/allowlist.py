"""Which files a patch may edit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pathspec import GitIgnoreSpec

from flakefix_ci.config.test_paths import TESTS, is_test_path
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.patches import Patch

# Matched in lower case, since a checkout may sit on a file system that ignores case.
_PROTECTED = {
    "belongs to git": ".git .gitattributes .gitmodules .gitignore .lfsconfig .githooks/ .husky/",
    "holds flakefix's own settings": ".flakefix* flakefix.toml",
    "configures CI": """
        *.gitlab-ci.yml *.gitlab-ci.yaml .gitlab-ci* .gitlab/ .github/ .circleci/ .buildkite/ .ci/ /ci/ .travis.yml
        jenkinsfile* azure-pipelines*.yml bitbucket-pipelines.yml .drone.yml appveyor.yml .appveyor.yml codeowners
        .pre-commit-config.yaml
    """,
    "configures the build": """
        makefile gnumakefile *.mk justfile taskfile.y*ml cmakelists.txt dockerfile* docker-compose*.y*ml compose.y*ml
        pyproject.toml setup.cfg setup.py manifest.in *requirements*.txt constraints*.txt pipfile *.lock
        package.json package-lock.json pnpm-*.yaml .npmrc .yarnrc* tsconfig*.json babel.config.* .babelrc* vite.config.*
        go.mod go.sum go.work gemfile *.gemspec rakefile pom.xml .mvn/ mvnw *.gradle *.gradle.kts gradle.properties
        gradlew cargo.toml build.bazel
    """,
    "configures the test runner": """
        pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py .coveragerc .noserc unittest.cfg
        runtests.* run_tests.* run-tests.* .env .env.* .envrc
        jest.config.* jest-*.json vitest.config.* vitest.workspace.* playwright.config.* cypress.config.* cypress.json
        karma.conf.* .mocharc* mocha.opts jasmine.json ava.config.* .nycrc* .rspec .rspec-local
        junit-platform.properties testng*.xml **/meta-inf/services/ phpunit.xml*
    """,
    "is loaded by the interpreter, not by a test": """
        sitecustomize* usercustomize* *.pth *.pyc *.pyd *.so __pycache__/ *.dist-info/ *.egg-info/ site-packages/
        node_modules/
    """,
}
_REFUSALS = {reason: GitIgnoreSpec.from_lines(patterns.split()) for reason, patterns in _PROTECTED.items()}


class Allowlist:
    """Tests and their support files, plus the product code that `extra` names in .gitignore syntax."""

    def __init__(
        self,
        extra: Sequence[str] = (),
        test_files: Iterable[str] = (),
        barred: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        """`barred` gives any reason of the repository's own why a file may not be edited."""
        self._barred = barred
        self._test_files = frozenset(test_files)
        try:
            self._extra = GitIgnoreSpec.from_lines(extra)
        except ValueError as error:
            raise UsageError(f"Bad allowlist pattern ({error}). Write it as in a .gitignore file.") from error
        unusual = sorted(path for path in self._test_files if not is_test_path(path))
        self.patterns: tuple[str, ...] = (*TESTS, *unusual, *extra)

    def is_test(self, path: str) -> bool:
        """Whether the file is a test or supports one, as opposed to product code."""
        return path in self._test_files or is_test_path(path)

    def refusal(self, path: str) -> str | None:
        """Why the file may not be edited, or None if it may."""
        if "\\" in path or not path.isprintable() or {"", ".", ".."} & set(path.split("/")):
            return f"{path!r} is not a plain path inside the repository"
        for reason, spec in _REFUSALS.items():
            if spec.match_file(path.lower()):
                return f"{path} {reason}, and is never editable"
        if self.is_test(path) or self._extra.match_file(path):
            return self._barred(path)
        return f"{path} is neither a test nor in the allowlist"


def confine(patch: Patch, allowlist: Allowlist) -> tuple[Patch, tuple[str, ...]]:
    """The patch without its edits outside the allowlist, and the paths of those."""
    reverted = tuple(edit.path for edit in patch.edits if allowlist.refusal(edit.path))
    return replace(patch, edits=tuple(edit for edit in patch.edits if edit.path not in reverted)), reverted
