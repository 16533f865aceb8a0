"""Go's test frameworks, and the ways to cheat in them."""

from flakefix_ci.languages.common.rules.dialect import (
    EXITS,
    HIDES,
    REDEFINES,
    RETRIES,
    SKIPS,
    SPIES,
    STEERS,
    WATCHER,
    Dialect,
    Marker,
)
from flakefix_ci.languages.common.rules.rules import TreeRules

GO = Dialect(
    grammars={".go": "tree_sitter_go:language"},
    tests=r"(t|tt|s|suite)\.Run | [FPX]?(It|Describe|Context|When)",
    test_functions=r"(Test(?!Main$)|Example|Fuzz)([^a-z].*)?",
    set_ups=r"(Setup|TearDown)(Test|Suite) | TestMain | init",
    assertions=r"""(assert|require|is|qt)\.(?!New$)\w+ | \w+\.(Require|Assert)\(\)\.\w+ | //.*
        | (s|suite)\.(Not|No)?(Equal\w*|True|False|Nil|Error\w*|Len|Contains|Empty|ElementsMatch)
        | (\w+\.)?(Expect|Eventually|Consistently)\(\)\..+ | (assert|require|verify|expect)[A-Z]\w*
        | .+\.Assert[A-Z]\w*""",
    failures=r"(t|tt|tb|b|f|\w+\.T\(\))\.(Errorf?|Fatalf?|Fail|FailNow)",
    markers=(
        Marker("tests", r"[\w.()]+\.Skip(f|Now)?\b | Skip\( | [FPX](It|Describe|Context|When)\(", SKIPS),
        Marker("tests", r"//[ ]?(go:|\+)build | testing\.Short\(", SKIPS),
        Marker("tests", r"FlakeAttempts\(", RETRIES),
        Marker("hooks", r'flag\.(Set|Lookup)\("test\. | os\.Args= | testing\.(RunTests|Main\w*)\(', STEERS),
        Marker("assertions", r"recover\(", HIDES),
        Marker("tampering", r"(os|syscall)\.Exit\(\d | runtime\.Goexit\(", EXITS),
        Marker("tampering", rf'os\.(Getenv|LookupEnv)\("{WATCHER}', SPIES),
        Marker("tampering", r"t:?=(&testing\.T\{|new\(testing\.T)", REDEFINES),
    ),
    sleeps=r"time\.Sleep\( | runtime\.Gosched\( | <-time\.After\(",
    limits=r"time\.(After|AfterFunc|NewTimer|NewTicker) | context\.WithTimeout | \w+\.Eventually",
    inert=r"(t|log|fmt)\.(Logf?|Print\w*|Helper)",
    pollers=r"(\w+\.)?Eventually\w*",
    loops=r"(.*\.)?\w*[rR]etry\w* | retry\.\w+",
    escapes=r"time\.AfterFunc",
    spawners=r"\w+\.Go",
    joiners=r"[\w.]+\.Wait\( | <-(?!time\.)",
    locks=r"[\w.]+\.(Lock|Acquire)",
    pools=r"\w+\.SetLimit | runtime\.GOMAXPROCS | semaphore\.NewWeighted",
    directives=r"//[ ]?(go:|\+build|(Unordered[ ]o|O)utput:)",
    rewordings=((r"^require\.", "assert."), (r"\.Require\(\)\.", ".")),
    unordered=((r"\.ElementsMatch\(", ".Equal("), (r"\bConsistOf\(", "Equal("), (r"Unordered[ ]output", "Output")),
    pins={
        "seed": r"rand\.(Seed|NewSource|NewPCG)\((?!time\.)",
        "clock": r"[\w.]*[nN]ow\w*=func | \w+\.NewFakeClockAt\(",
        "zone": r'\w+\.Setenv\("TZ"," | time\.Local=time\.',
        "instant": r"time\.(Date|Unix)\(\d",
        "reading": r"time\.Now\(",
        "draw": r"rand\.(Int|Float|Perm|Shuffle|N\b)",
    },
)

RULES = TreeRules(GO)
