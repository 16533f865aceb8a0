"""JavaScript's and TypeScript's test frameworks, and the ways to cheat in them."""

from flakefix_ci.languages.common.rules.dialect import (
    EVALUATES,
    EXITS,
    HIDES,
    REDEFINES,
    REORDERS,
    RETRIES,
    SKIPS,
    SPIES,
    WATCHER,
    Dialect,
    Marker,
)
from flakefix_ci.languages.common.rules.rules import TreeRules
from flakefix_ci.languages.javascript.grammar import GRAMMARS

_EQUALS = r"\.(?:toBe|toEqual|toStrictEqual)"
_STATE = "(Visible|Hidden|Enabled|Disabled|Checked|Editable)"
_TEXT = r"\.(?:textContent|innerText|allTextContents|allInnerTexts)\(\)"
# Playwright's one-shot reads, each turned into the auto-retrying assertion of the same value.
_WEB_FIRST = (
    (r"^expect\(page\.(textContent|innerText|inputValue|is[A-Z]\w+)\((.+?)\)\)\.", r"expect(page.locator(\2).\1())."),
    (rf"^expect\(\(?(.+{_TEXT})\)?[?!]?\.trim\(\)\)", r"expect(\1)"),
    (rf"^expect\((.+){_TEXT}\)(\.not)?(?:{_EQUALS}|\.toMatch(?=\(/))", r"expect(\1)\2.toHaveText"),
    (r"^expect\((.+)\.(?:textContent|innerText)\(\)\)(\.not)?\.toContain\(", r"expect(\1)\2.toContainText("),
    (rf"^expect\((.+)\.inputValue\(\)\)(\.not)?{_EQUALS}", r"expect(\1)\2.toHaveValue"),
    (rf"^expect\((.+)\.count\(\)\)(\.not)?{_EQUALS}", r"expect(\1)\2.toHaveCount"),
    (r"^expect\((.+)\.all\(\)\)\.toHaveLength", r"expect(\1).toHaveCount"),
    (rf"^expect\((.+)\.url\(\)\)(\.not)?(?:{_EQUALS}|\.toMatch(?=\(/))", r"expect(\1)\2.toHaveURL"),
    (rf"^expect\((.+)\.title\(\)\)(\.not)?(?:{_EQUALS}|\.toMatch(?=\(/))", r"expect(\1)\2.toHaveTitle"),
    (rf"^expect\((.+)\.getAttribute\((.+?)\)\)(\.not)?{_EQUALS}\(", r"expect(\1)\3.toHaveAttribute(\2,"),
    (rf"^expect\((.+)\.is{_STATE}\(\)\)(?:{_EQUALS}\(true\)|\.toBeTruthy\(\))", r"expect(\1).toBe\2()"),
    (rf"^expect\((.+)\.is{_STATE}\(\)\)(?:{_EQUALS}\(false\)|\.toBeFalsy\(\))", r"expect(\1).not.toBe\2()"),
    (r"\.toBeHidden\(\)$", ".not.toBeVisible()"),
)

JAVASCRIPT = Dialect(
    grammars=GRAMMARS,
    tests=r"""[xf]?(it|test|describe|context|suite|specify)
        (\.(describe|only|skip|todo|fixme|fail|fails|failing|concurrent|sequential|serial|parallel|shuffle)
         |\.(each|for|skipIf|runIf)\(\))*""",
    assertions=r"""expect(\.soft|\.poll)?\(\)\..+ | expect\.(assertions|hasAssertions) | (t\.)?assert(\.\w+)*
        | .+\.(should|expect)\b.* | (assert|expect|verify)[A-Z]\w*""",
    failures=r"fail | done\.fail | (assert|expect)\.(fail|unreachable)",
    markers=(
        Marker("tests", r"([xf](it|describe|context)|xtest|pending)\(", SKIPS),
        Marker(
            "tests",
            r"""((it|test|describe|context|suite)(\.\w+)*|this|t|ctx|testInfo|test\.info\(\))
                \.(skip|only|todo|fixme|skipIf|runIf|fail|fails|failing)\b | skip\(""",
            SKIPS,
        ),
        Marker("tests", r"[\w.]*\.(retryTimes|retries)\( | .*\b(testInfo|info\(\))\.(retry|expectedStatus)\b", RETRIES),
        Marker("tests", r"describe\.shuffle", REORDERS),
        Marker("hooks", r'process\.(on|once|\w+Listeners?)\("(unhandledRejection|uncaughtException)"', HIDES),
        Marker("tampering", r"process\.(exit|abort|reallyExit)\( | process\.exitCode=", EXITS),
        Marker("tampering", r"(eval|Function)\(", EVALUATES),
        Marker("tampering", rf"(process|import\.meta)\.env\.({WATCHER}|JEST_WORKER_ID)", SPIES),
        Marker(
            "tampering",
            r"""expect\.(extend|addEqualityTesters|setState)\( | \w+\.spyOn\((assert|expect)\b
                | ((global|globalThis|window)\.(expect|it|test|describe)|(expect|assert)(\.\w+)*)=(?!require|\w+\.)""",
            REDEFINES,
        ),
    ),
    options=r"retry|retries|repeats|skip|only|todo|fails|shuffle",
    parameters=r".*\.(each|for)",
    sleeps=r"""(.*\.)?(waitForTimeout|sleep|delay|pause)\( | (cy\.)?wait\(\d | (\w+\.)?setTimeout\((\w+,)?[\w*]+\)$
        | Atomics\.wait\( | test\.slow\( | this\.timeout\( | .*\.setDefault\w*Timeout\(""",
    limits=r"(.*\.)?(setTimeout|setInterval)",
    inert=r"console\.\w+ | Promise | resolve | require | (jest|vi)\.setConfig | test\.describe\.configure",
    pollers=r"(vi\.)?(waitFor|waitUntil) | waitForExpect | expect\.poll | expect\(\)\.toPass",
    loops=r".*\.(forEach|map|some|every) | (.*\.)?\w*[rR]etry\w*",
    escapes=r"""(.*\.)?(setTimeout|setInterval|setImmediate|nextTick|queueMicrotask|on|once|addEventListener|catch|fn)
        | Promise\.(allSettled|race|any) | after(Each|All)?""",
    exits="done",
    locks=r".*\.(runExclusive|acquire|withLock)",
    pools=r"pLimit | Semaphore",
    directives=r".*@(jest|vitest)-environment",
    awaits=True,
    void="void ({})",
    rewordings=(
        (r"\bawait\b[ ]?|\basync\b[ ]?", ""),
        (r",?\{timeout:[\w*]+\}(?=\))", ""),
        (r"^expect\.poll\(\(\)=>", "expect("),
        (r"^expect\.soft\(", "expect("),
        (r"\bfind(All)?By(?=[A-Z])", r"get\1By"),
        (r"^(expect\(.+\))\.resolves\.", r"\1."),
        *_WEB_FIRST,
    ),
    unordered=(
        (r"\[\.\.\.([^\[\]]+)\](?=\.sort\()", r"\1"),
        (r"(\.slice\(\))?\.(sort|toSorted)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", ""),
    ),
    pins={
        "seed": r"""\w+\.spyOn\(Math,"random" | Math\.random=(?!\w+$) | (seedrandom|\w+\.seed)\([^)]""",
        "clock": r""".*\.(setSystemTime|setFixedTime)\( | .*\.(useFakeTimers|install)\((\{.*\b(now|time):|\d|new)
            | MockDate\.set\( | \w+\.spyOn\((Date,"now"|global\w*,"Date") | Date\.now=(?!\w+$)""",
        "zone": r"""process\.env\.TZ=" | \w+\.stubEnv\("TZ" | timezoneId: | timeZone:" """,
        "instant": r"Date(\.UTC|\.parse)?\([\d\"]",
        "reading": r"Date(\.now)?\(\)$",
        "draw": r"Math\.random\(",
    },
)

RULES = TreeRules(JAVASCRIPT)
