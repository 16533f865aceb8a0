"""The text of the JavaScript remedies. Each must also get past the static guards."""

import textwrap

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.findings import Diagnosis, Reproduction, Tally
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Execution
from flakefix_ci.guards import Allowlist, inspect_patch
from flakefix_ci.repair.mechanical import propose
from tests.support.conditions import CAUSES

FILE = "cart.test.ts"
WHY = "// Without this, what one test leaves behind can make another fail."
BODY = """
describe('cart', () => {
  // Empty at first.
  it('victim', () => {
    expect(total()).toBe(0);
  });
});
"""


def patched(source, *leaks, runner="jest", module=""):
    """The test file after each remedy."""
    files = {FILE: source.encode(), "cart.ts": textwrap.dedent(module).encode()}
    victim, polluter = (Case(f"{FILE}::cart > {name}", FILE, ("cart", name)) for name in ("victim", "polluter"))
    failing, failure = Condition((polluter.id, victim.id)), Execution(victim.id, "failed")
    reproduction = Reproduction(victim.id, CAUSES["victim"], failing, None, failure, Tally(1, 1), (polluter.id,))
    inventory = Inventory((victim, polluter), packages=frozenset({runner}))
    patches = list(propose(Context(Diagnosis(reproduction, leaks), inventory, files.get, bool, bool)))
    for patch in patches:
        checks = inspect_patch(patch, allowlist=Allowlist(), read=files.get, target=victim, nature="leak")
        assert not [check for check in checks if check.status == "failed"]
    return [patch.edits[0].after.decode() for patch in patches]


def leak(kind, name):
    return Leak(f"{kind}:{name}", kind, name, "added", name)


def test_leaks_are_undone_after_each_test_or_else_after_the_group():
    each, group = patched(BODY, leak("setting", "useRealTimers"), leak("mock", "clearAllMocks"))
    assert each == f"\n{WHY}\nafterEach(() => {{\n  jest.useRealTimers();\n  jest.clearAllMocks();\n}});\n" + BODY
    assert (
        "fail.\n  afterAll(() => {\n    jest.useRealTimers();\n    jest.clearAllMocks();\n  });\n\n  // Empty" in group
    )


def test_a_variable_and_a_global_get_their_own_values_back():
    assert patched(BODY, leak("environment", "SHOP_MODE"), leak("attribute", "fetch"))[0] == BODY.replace(
        "describe(",
        "const originalShopMode = process.env.SHOP_MODE;\n"
        "const originalFetch = globalThis.fetch;\n\n"
        f"{WHY}\n"
        "afterEach(() => {\n"
        "  if (originalShopMode === undefined) delete process.env.SHOP_MODE;\n"
        "  else process.env.SHOP_MODE = originalShopMode;\n"
        "  globalThis.fetch = originalFetch;\n"
        "});\n\ndescribe(",
    )


def test_the_files_style_and_docblock_are_kept():
    source = (
        "// @vitest-environment node\r\nimport {\r\n\tit,\r\n\tvi,\r\n} from 'vitest'\r\n\r\n"
        "it('é', () => {\r\n\tvi.stubEnv('A', '1')\r\n})\r\n"
    )
    [result] = patched(source, leak("environment", "A"), runner="vitest")
    hook = WHY + "\r\nafterEach(() => {\r\n\tvi.unstubAllEnvs()\r\n})\r\n\r\n"
    assert result == source.replace("\tit,", "\tafterEach,\r\n\tit,").replace("it('", hook + "it('")


@pytest.mark.parametrize(
    ("head", "module", "expected"),
    [
        ("import { total } from './cart.js';", "export const resetCart = () => {};", "{ resetCart, total }"),
        ("import { total } from './cart';", "export const seen = new Map<string, number>();", "  seen.clear();"),
        ("import { store } from './cart';", "class S { clear() {} }\nexport const store = new S();", "store.clear();"),
        ("import rates from './cart';\nit('a', () => { rates.vat = 0; });", "", "  rates.vat = originalVat;"),
        ("const items: string[] = [];", "", "  items.length = 0;"),
        ("let count = 0;", "", "beforeEach(() => {\n  count = 0;"),
        (
            "const cart = new Cart();",
            "",
            "let cart = new Cart();\n" + WHY + "\nbeforeEach(() => {\n  cart = new Cart();",
        ),
        ("it('a', () => {\n  require('./cart').add();\n});", "", "  jest.resetModules();"),
    ],
)
def test_shared_values_are_reset(head, module, expected):
    [result] = patched(head + BODY, module=module)
    assert expected in result


def test_nothing_is_offered_for_constants_private_state_or_playwright():
    assert not patched("import { total } from './cart';\nconst RATE = 2;" + BODY, module="function resetCart() {}")
    assert not patched("let count = 0;" + BODY, runner="playwright")
