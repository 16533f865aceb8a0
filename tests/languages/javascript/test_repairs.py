"""`reproduce`, `prove` and `fix` on real Jest and Vitest, with no key."""

import subprocess

from flakefix_ci.domain.suites import OUTSIDE
from tests.languages.javascript.commands import run
from tests.support.node import in_dialect, node_project
from tests.support.projects import git
from tests.support.toolchains import commit_on, shell, statuses

SHOP = {
    "prices.js": """
        const RATE = 2;
        const rates = { current: () => RATE };
        function total(price) {
          return price * rates.current();
        }
        export { rates, total };
    """,
    "prices.test.js": """
        import { rates, total } from './prices.js';

        test('doubles', () => {
          expect(total(3)).toBe(6);
        });

        test('sale', () => {
          mocks.spyOn(rates, 'current').mockReturnValue(1);
          expect(total(3)).toBe(3);
        });
    """,
}
VICTIM, POLLUTER = "prices.test.js::doubles", "prices.test.js::sale"


def test_jest_has_a_wrong_hook_rejected_and_gets_a_leaked_spy_restored(tmp_path):
    files = in_dialect("jest", SHOP)
    repo = node_project(tmp_path / "shop", files, jest={"transform": {}})  # Babel is a third of each start
    commit_on(repo, "cleared", {"prices.test.js": files["prices.test.js"] + "afterEach(() => jest.clearAllMocks());\n"})
    result = run(repo, "prove", "doubles", "--fix", "cleared", "--", "jest", "--ci")
    assert (result["outcome"], statuses(result)["reproducing condition"]) == ("rejected", "failed"), result
    assert result["summary"].startswith(f"The test still fails after {POLLUTER}")

    result = run(repo, "fix", "doubles", "--no-agents", "--", "jest", "--ci")
    assert (result["outcome"], result["draft"]) == ("verified", False), result
    assert (result["reproduction"]["culprits"], result["proof"]["grade"]) == ([POLLUTER], "forced")
    assert statuses(result)["assertions-run"] == statuses(result)["faults-caught"] == "passed"
    assert "afterEach(() => {\n  jest.restoreAllMocks();\n});" in git(
        repo, "show", f"{result['branch']}:prices.test.js"
    )
    assert f"{VICTIM} failed after {POLLUTER}" in shell(repo, result["reproduction"]["replay"]).stdout


def test_vitest_gets_a_module_reset(tmp_path):
    files = {
        "cart.ts": """
            const items: string[] = []
            export function add(item: string): void {
              items.push(item)
            }
            export function price(): number {
              return items.length + 5
            }
            export function clearCart(): void {
              items.length = 0
            }
        """,
        "cart.test.ts": """
            import { expect, it } from "vitest"
            import { add, price } from "./cart"

            it("fills", () => {
                add("tea")
            })

            it("starts empty", () => {
                expect(price()).toBe(5)
            })
        """,
    }
    repo = node_project(tmp_path / "shop", files)
    result = run(repo, "fix", "starts empty", "--no-agents", "--", "node_modules/.bin/vitest")
    assert (result["outcome"], result["proof"]["grade"]) == ("verified", "forced"), result
    assert statuses(result)["faults-caught"] == "passed"
    assert git(repo, "show", f"{result['branch']}:cart.test.ts").startswith(
        'import { beforeEach, expect, it } from "vitest"\nimport { add, clearCart, price } from "./cart"\n\n'
        "// Without this, what one test leaves behind can make another fail.\n"
        "beforeEach(() => {\n    clearCart()\n})\n\nit("
    )
    assert result["reproduction"]["replay"].startswith("node_modules/.bin/vitest cart.test.ts")
    assert "1 failed" in shell(repo, result["reproduction"]["replay"]).stdout


def test_an_unhandled_rejection_is_traced_to_its_test_and_its_fix_is_proved(tmp_path):
    leaky = """
        test('saves', () => {
          Promise.reject(new Error('disk is full'));
        });
    """
    files = {"a.test.js": "test('idles', () => {});", "save.test.js": leaky}
    repo = node_project(tmp_path / "shop", in_dialect("vitest", files))
    handled = leaky.replace("() => {", "async () => {").replace("Promise", "await expect(Promise")
    commit_on(
        repo, "fix", in_dialect("vitest", {"save.test.js": handled.replace("'));", "'))).rejects.toThrow('full');")})
    )
    report = tmp_path / "junit.xml"
    command = ["node_modules/.bin/vitest", "run", "--pool=threads"]
    subprocess.run([*command, "--reporter=junit", f"--outputFile={report}"], cwd=repo, capture_output=True)
    result = run(repo, "prove", OUTSIDE, "--junit", report, "--fix", "fix", "--", *command)
    assert (result["outcome"], result["test"]) == ("verified", OUTSIDE), result
    assert result["reproduction"]["culprits"] == ["save.test.js::saves"]
    assert result["reproduction"]["failure"]["message"] == "Error: disk is full"
