"""JavaScript and TypeScript, with Vitest, Jest and Playwright."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flakefix_ci.languages.common.language import Language, Toolchain
from flakefix_ci.languages.javascript.scripts import expand, manifest


@dataclass(frozen=True, kw_only=True, eq=False)
class _Package(Toolchain):
    packages: tuple[str, ...]
    """package.json must depend on one of them."""
    markers: tuple[str, ...] = ("package.json",)
    tests: str = r"\.(test|spec)\.[cm]?[jt]sx?$|(^|/)__tests__/"
    image: str = "node:22"
    install: str = "npm ci"

    def is_used_in(self, folder: Path) -> bool:
        lists = (manifest(folder).get(kind) for kind in ("devDependencies", "dependencies"))
        return any(name in each for each in lists if isinstance(each, dict) for name in self.packages)

    def local_command(self, folder: Path) -> Sequence[str]:
        script = expand(("npm", "test"), folder)
        if any(toolchain.is_program(word) for toolchain in LANGUAGE.toolchains for word in script):
            return ("npm", "test")
        return super().local_command(folder)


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
    ),
    instrumenter=f"{__name__}.hooks:JavaScriptHooks",
    rules=dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx"), f"{__name__}.dialect:RULES"),
    editor=f"{__name__}.edits:JavaScriptEditor",
    unwrap=expand,
)
