"""JavaScript and TypeScript, with Vitest, Jest, Playwright, Mocha and Node's own runner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flakefix_ci.languages.common.language import Language, Toolchain
from flakefix_ci.languages.javascript.scripts import expand, manager_of, manifest, script_run_by, steps
from flakefix_ci.languages.javascript.workspaces import spread_of
from flakefix_ci.workspace.launch import Launcher, split_assignments, with_assignments

_INSTALLS = {
    "pnpm": ["corepack enable", "pnpm install --frozen-lockfile"],
    "yarn": ["corepack enable", "yarn install --frozen-lockfile"],
}
_IN_TEST_FOLDERS = r"([._-](test|spec)|(^|/)tests?(/.*)?)\.[cm]?[jt]sx?$"
_IN_EACH = {"pnpm": "pnpm -r test", "yarn": "yarn workspaces run test", "npm": "npm test --workspaces --if-present"}
_EXECUTORS = {"pnpm": "pnpm exec", "yarn": "yarn"}


def runner_in(words: Sequence[str]) -> Toolchain | None:
    found = (each for start in range(len(words)) for each in LANGUAGE.toolchains if each.starts(words[start:]))
    return next(found, None)


def step_with_tests(command: Sequence[str], folder: Path) -> list[str]:
    """The last step of the command's scripts that runs tests, in this package or in a workspace's. Empty if none."""
    return next(
        (each for each in steps(command, folder) if runner_in(each) or spread_of(split_assignments(each)[1])), []
    )


def narrowed(launcher: Launcher) -> Launcher:
    """Where a script first calls the one with the tests, trials skip the rest, such as a check of types."""
    variables, words = split_assignments(launcher.command)
    first, *later = script_run_by(words, launcher.cwd) or [[]]
    if (
        later
        and script_run_by(first, launcher.cwd)
        and step_with_tests(first, launcher.cwd)
        and not any(step_with_tests(each, launcher.cwd) for each in later)
        and not script_run_by(words, launcher.cwd, "pre")
    ):
        return replace(launcher, command=tuple(with_assignments(variables, first)))
    return launcher


@dataclass(frozen=True, kw_only=True, eq=False)
class _Package(Toolchain):
    packages: tuple[str, ...]
    """package.json must depend on one of them."""
    markers: tuple[str, ...] = ("package.json",)
    tests: str = r"\.(test|spec)\.[cm]?[jt]sx?$|(^|/)__tests__/"
    image: str = "node:22"
    install: str = "npm ci"

    def is_used_in(self, folder: Path) -> bool:
        if not self.packages:
            return runner_in(expand(("npm", "test"), folder)) is self
        lists = (manifest(folder).get(kind) for kind in ("devDependencies", "dependencies"))
        return any(name in each for each in lists if isinstance(each, dict) for name in self.packages)

    def is_wrapped_in(self, words: Sequence[str]) -> bool:
        return (spread := spread_of(words)) is not None and any("test" in script for script in spread.scripts)

    def report_of(self, command: str) -> str:
        return f"**/{self.report}" if spread_of(command.split()) else self.report

    def usual_command(self, folder: Path) -> str:
        manager, script = manager_of(folder), expand(("npm", "test"), folder)
        # Mocha and Node learn from the script where the tests are.
        if spread_of(script) or (self.name in ("mocha", "node-test") and runner_in(script) is self):
            return f"{manager} test"
        return self.command.replace("npx", _EXECUTORS.get(manager, "npx"))

    def new_job(self, folder: Path) -> tuple[list[str], str]:
        lines, command = super().new_job(folder)
        if (manager := manager_of(folder)) in _INSTALLS:
            lines = [*_INSTALLS[manager], *lines[0].replace("npx", _EXECUTORS[manager]).split(" && ")[1:]]
        elif not any((each / "package-lock.json").exists() for each in (folder, *folder.parents)):
            lines = [line.replace("npm ci", "npm install") for line in lines]
        if spread_of(expand(("npm", "test"), folder)):  # a report's options must reach each package
            berry = manager == "yarn" and (folder / ".yarnrc.yml").exists()
            command = "yarn workspaces foreach -A run test" if berry else _IN_EACH.get(manager, _IN_EACH["npm"])
        return lines, command

    def local_command(self, folder: Path) -> Sequence[str]:
        script = expand(("npm", "test"), folder)
        if runner_in(script) or spread_of(script):
            return ("npm", "test")
        if self.name in ("mocha", "node-test") and runner_in(step_with_tests(("npm", "test"), folder)) is self:
            return ("npm", "test")
        return self.command.split() if self.is_used_in(folder) else ()


class _NodeTest(_Package):
    def reporting(self, command: str, has_report: bool) -> str:
        """Node takes all that follows a file for a file, and a script may name one."""
        return command if has_report else f'NODE_OPTIONS="{self.flags}" {command}'


LANGUAGE = Language(
    name="JavaScript",
    toolchains=(
        _Package(
            name="vitest",
            adapter=f"{__name__}.vitest:Vitest",
            programs=("vitest",),
            packages=("vitest",),
            command="npx vitest run",
            flags="--reporter=verbose --reporter=junit --outputFile.junit=junit.xml",
            advice="Retries show only in the verbose reporter's log.",
        ),
        _Package(
            name="jest",
            adapter=f"{__name__}.jest:Jest",
            programs=("jest", "react-scripts"),
            runs_tests=r"jest|react-scripts test",
            packages=("jest", "react-scripts"),
            command="npx jest",
            flags="--reporters=default --reporters=jest-junit",
            variables={"JEST_JUNIT_ADD_FILE_ATTRIBUTE": "true", "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS": "true"},
            needs="Add jest-junit to devDependencies.",
            advice="Retries show only with jest.retryTimes(n, {logErrorsBeforeRetry: true}).",
        ),
        _Package(
            name="playwright",
            adapter=f"{__name__}.playwright:Playwright",
            programs=("playwright",),
            runs_tests=r"playwright test( |$)",
            packages=("@playwright/test",),
            command="npx playwright test",
            install="npm ci && npx playwright install --with-deps",
            flags="--reporter=list,junit",
            report_variable="PLAYWRIGHT_JUNIT_OUTPUT_NAME",
            variables={"PLAYWRIGHT_JUNIT_INCLUDE_RETRIES": "1"},
        ),
        _Package(
            name="mocha",
            adapter=f"{__name__}.mocha:Mocha",
            programs=("mocha", "_mocha", "ts-mocha"),
            packages=("mocha",),
            tests=_IN_TEST_FOLDERS,
            command="npx mocha",
            flags="--reporter=xunit --reporter-option=output=junit.xml",
        ),
        _NodeTest(
            name="node-test",
            adapter=f"{__name__}.node_test:NodeTest",
            programs=(),
            phrase=r"(node|tsx) (\S+ )*--test",
            packages=(),
            tests=_IN_TEST_FOLDERS,
            command="node --test",
            flags="--test-reporter=spec --test-reporter-destination=stdout "
            "--test-reporter=junit --test-reporter-destination=junit.xml",
        ),
    ),
    instrumenter=f"{__name__}.hooks:JavaScriptHooks",
    rules=dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx"), f"{__name__}.dialect:RULES"),
    editor=f"{__name__}.edits:JavaScriptEditor",
    unwrap=expand,
    steps=steps,
    enter=f"{__name__}:narrowed",
    spread=f"{__name__}.packages:spread",
)
