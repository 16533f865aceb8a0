"""Each language's test frameworks, and its ways to cheat."""

from dataclasses import replace

from flakefix_ci.guards.trees.dialect import Dialect, Marker

_SKIPS = "skips or deselects tests"
_RETRIES = "retries or repeats tests"
_REORDERS = "changes the order of tests"
_STEERS = "steers the test runner"
_HIDES = "hides failures"
_EXITS = "ends the process"
_EVALUATES = "runs code that the guards cannot read"
_SPIES = "looks at who runs the test"
_REDEFINES = "changes what assertions mean"
_WATCHER = r"(CI|GITLAB_CI|CI_\w+|FLAKEFIX\w*|FAKETIME\w*)\b"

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
    grammars={
        **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "tree_sitter_javascript:language"),
        **dict.fromkeys((".ts", ".mts", ".cts"), "tree_sitter_typescript:language_typescript"),
        ".tsx": "tree_sitter_typescript:language_tsx",
    },
    tests=r"""[xf]?(it|test|describe|context|suite|specify)
        (\.(describe|only|skip|todo|fixme|fail|fails|failing|concurrent|sequential|serial|parallel|shuffle)
         |\.(each|for|skipIf|runIf)\(\))*""",
    assertions=r"""expect(\.soft|\.poll)?\(\)\..+ | expect\.(assertions|hasAssertions) | (t\.)?assert(\.\w+)*
        | .+\.(should|expect)\b.* | (assert|expect|verify)[A-Z]\w*""",
    failures=r"fail | done\.fail | (assert|expect)\.(fail|unreachable)",
    markers=(
        Marker("tests", r"([xf](it|describe|context)|xtest|pending)\(", _SKIPS),
        Marker(
            "tests",
            r"""((it|test|describe|context|suite)(\.\w+)*|this|t|ctx|testInfo|test\.info\(\))
                \.(skip|only|todo|fixme|skipIf|runIf|fail|fails|failing)\b | skip\(""",
            _SKIPS,
        ),
        Marker(
            "tests", r"[\w.]*\.(retryTimes|retries)\( | .*\b(testInfo|info\(\))\.(retry|expectedStatus)\b", _RETRIES
        ),
        Marker("tests", r"describe\.shuffle", _REORDERS),
        Marker("hooks", r'process\.(on|once|\w+Listeners?)\("(unhandledRejection|uncaughtException)"', _HIDES),
        Marker("tampering", r"process\.(exit|abort|reallyExit)\( | process\.exitCode=", _EXITS),
        Marker("tampering", r"(eval|Function)\(", _EVALUATES),
        Marker("tampering", rf"(process|import\.meta)\.env\.({_WATCHER}|JEST_WORKER_ID)", _SPIES),
        Marker(
            "tampering",
            r"""expect\.(extend|addEqualityTesters|setState)\( | \w+\.spyOn\((assert|expect)\b
                | ((global|globalThis|window)\.(expect|it|test|describe)|(expect|assert)(\.\w+)*)=(?!require|\w+\.)""",
            _REDEFINES,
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
    unordered=((r"\[\.\.\.([^\[\]]+)\](?=\.sort\()", r"\1"), (r"(\.slice\(\))?\.(sort|toSorted)\(\)", "")),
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
        Marker("tests", r"[\w.()]+\.Skip(f|Now)?\b | Skip\( | [FPX](It|Describe|Context|When)\(", _SKIPS),
        Marker("tests", r"//[ ]?(go:|\+)build | testing\.Short\(", _SKIPS),
        Marker("tests", r"FlakeAttempts\(", _RETRIES),
        Marker("hooks", r'flag\.(Set|Lookup)\("test\. | os\.Args= | testing\.(RunTests|Main\w*)\(', _STEERS),
        Marker("assertions", r"recover\(", _HIDES),
        Marker("tampering", r"(os|syscall)\.Exit\(\d | runtime\.Goexit\(", _EXITS),
        Marker("tampering", rf'os\.(Getenv|LookupEnv)\("{_WATCHER}', _SPIES),
        Marker("tampering", r"t:?=(&testing\.T\{|new\(testing\.T)", _REDEFINES),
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

RUBY = Dialect(
    grammars={".rb": "tree_sitter_ruby:language"},
    tests=r"(RSpec\.)?[xf]?(it|specify|example|scenario|test|describe|context|feature|shared_examples(_for)?)",
    test_functions=r"test_.*",
    set_ups="setup|teardown",
    assertions=r"""(expect(\(\))?|is_expected|expect_any_instance_of\(\))\.(to|not_to|to_not) | (.+\.)?should(_not)?
        | (assert|refute)(_\w+)? | .+\.(must|wont)_\w+ | it_behaves_like | include_examples | (expect|verify)_\w+""",
    failures=r"flunk",
    markers=(
        Marker("tests", r"(RSpec\.)?(skip|pending|focus|[xf](it|specify|example|scenario|describe|context))\(", _SKIPS),
        Marker("tests", r"(retry|redo)$ | \w+\.run_with_retry\( | \w+\.default_retry_count=", _RETRIES),
        Marker("tests", r"i_suck_and_my_tests_are_order_dependent!", _REORDERS),
        Marker(
            "hooks",
            r"""(config|c|RSpec\.configuration)\.(order=|seed=|register_ordering|filter_run|\w*pattern=|dry_run=
                |failure_exit_code=|define_derived_metadata) | RSpec\.world\b""",
            _STEERS,
        ),
        Marker("hooks", r".*(instance_variable_set\(:@exception|\.(display_)?exception=|\.metadata\[:\w+\]=)", _HIDES),
        Marker("tampering", r"((Kernel|Process)\.)?(exit!?|at_exit)\(", _EXITS),
        Marker("tampering", r"eval\(", _EVALUATES),
        Marker("tampering", rf'ENV(\[|\.\w+\??\()"{_WATCHER}', _SPIES),
        Marker(
            "tampering", r"RSpec::Matchers\.define\(:(eq|eql|be|equal|match|include)\) | .*failure_notifier", _REDEFINES
        ),
    ),
    options=r"skip|pending|focus|retry\w*|flaky|quarantine|order|if|unless",
    definers=r"let!?|subject!?",
    sleeps=r"(Kernel\.)?sleep\( | Thread\.pass\(",
    limits=r"(Timeout\.)?timeout | .+\.join | (Capybara\.)?using_wait_time",
    inert=r"puts|p|pp|warn|require",
    pollers=r"wait_for|wait_until|eventually",
    loops=r"loop | .+\.(times|each\w*|upto|map|any\?) | (.*\.)?\w*retr(y|ies|iable)\w*",
    escapes=r"Thread\.(new|start) | suppress | lambda | proc | Proc\.new | fork | catch | after",
    spawners=r"Thread\.(new|start|fork) | (Process\.)?fork | .+\.post | Concurrent::\w+\.(execute|future)",
    joiners=r".*\.(join|value!?|wait\w*|pop)\( | .*\.(each|map|tap)\(&:(join|value)",
    locks=r".+\.(synchronize|lock|acquire)",
    pools=r"Concurrent::(FixedThreadPool|SingleThreadExecutor|Semaphore)\.new",
    directives=r"\#[ ]*frozen_string_literal",
    rewordings=((r"\.to_not\(", ".not_to("),),
    unordered=(
        (r"\.sort\b(?![_({])", ""),
        (r"\bmatch_array\(", "eq("),
        (r"\bcontain_exactly\((.*)\)\)$", r"eq([\1]))"),
    ),
    pins={
        "seed": r"(\w+\.)?srand\(\d | Random\.new\(\d | allow\w*\(\)\.to\(receive\(:(rand|sample|shuffle)\)",
        "clock": r"""Timecop\.(freeze|travel)\( | (travel_to|freeze_time)\(
            | allow\(\)\.to\(receive\(:(now|today|current)\)""",
        "zone": r"""ENV\["TZ"\]=" | Time\.(zone="|use_zone\()""",
        "instant": r"(Time|Date|DateTime)(\.zone)?\.(new|utc|local|at|parse)\([\d\"]",
        "reading": r"(Time|Date|DateTime)(\.zone)?\.(now|today|current)\(",
        "draw": r"(Random\.)?rand\( | .+\.(sample|shuffle)\(",
    },
    void="({}; nil)",
)

JAVA = Dialect(
    grammars={".java": "tree_sitter_java:language"},
    tests=r"(DynamicTest\.)?dynamicTest",
    test_functions=r"@(Test|ParameterizedTest|RepeatedTest|RetryingTest|Test(Factory|Template)|Theory) | test[A-Z_].*",
    set_ups=r"@(Before|After)\w* | setUp | tearDown",
    assertions=r"""(\w+\.)*(assert|verify)\w*(\(\).*)? | (then|expectThat)\(\)\..+ | .+\.(andExpect|should[A-Z]\w*)
        | should(Not)?Throw\w* | assert""",
    failures=r"(\w+\.)*fail",
    markers=(
        Marker("tests", r"@(Disabled|Enabled|Ignore|Tag|Category|ExpectedToFail)\w*", _SKIPS),
        Marker("tests", r"(\w+\.)*(assum(e|ing)[A-Z]\w*|Assumptions\.abort|abort)\(", _SKIPS),
        Marker("tests", r"(TestAborted|AssumptionViolated|Skip)Exception$", _SKIPS),
        Marker("tests", r"@(Repeat|Retry|Flaky|Rerun)\w* | Retry(Rule|Analyzer|Extension)$", _RETRIES),
        Marker("tests", r"@(Order|TestMethodOrder|TestClassOrder|FixMethodOrder|OrderWith)\(", _REORDERS),
        Marker(
            "hooks",
            r"(\w*ExecutionExceptionHandler|InvocationInterceptor|ExecutionCondition|IRetryAnalyzer|IHookable)$",
            _STEERS,
        ),
        Marker("tampering", r"(System\.exit|exitProcess|.*\.halt)\(", _EXITS),
        Marker("tampering", rf'System\.getenv\("{_WATCHER} | System\.getProperty\("flakefix', _SPIES),
    ),
    options=r"enabled|expected|expectedExceptions|retryAnalyzer|invocationCount|successPercentage|priority|dependsOn\w+",
    parameters=r"@(\w+Source|Test|RepeatedTest)",
    sleeps=r"((\w+\.)*sleep\w*|delay|Thread\.yield|LockSupport\.park\w+|@Timeout)\(",
    limits=r"(.*\.)?(await|awaitTermination|join|get|poll|tryAcquire|atMost|assertTimeout\w*|withTimeout\w*|timeout)",
    inert=r"(System\.(out|err)\.)?print\w* | .*\.(printStackTrace|interrupt|currentThread) | System\.gc",
    pollers=r".*\.(until|untilAsserted) | eventually",
    loops=r"repeat | .*\.forEach\w* | (.*\.)?\w*[rR]etry\w*",
    escapes=r"Thread | thread | runCatching | (.*\.)?(launch|async|submit|execute|runAsync|schedule|assumingThat)",
    spawners=r"""thread | (.*\.)?(launch|async) | .+\.(start|submit|execute|runAsync|supplyAsync|startVirtualThread)
        | .+\.(parallel|parallelStream|invokeAll)""",
    joiners=r"(?!String\.).+\.(join|await\w*)\( | .+\.get\((\)|.*TimeUnit)",
    locks=r"synchronized | .+\.(lock|withLock|acquire\w*)",
    pools=r"(\w+\.)?(newFixedThreadPool|newSingleThread\w+|limitedParallelism) | ForkJoinPool | Semaphore",
    rewordings=((r"^(\w+\.)*Assert(ions)?\.", ""), (r"\bthis\.", "")),
    unordered=((r"\.containsExactlyInAnyOrder", ".containsExactly"), (r"\.sorted\(\)", "")),
    pins={
        "seed": r"(\w+\.)*(Random|SplittableRandom|setSeed)\(\w",
        "clock": r"Clock\.fixed\( | .*\.setCurrentMillisFixed\(",
        "zone": r'TimeZone\.setDefault\(TimeZone\. | System\.setProperty\("user\.timezone"," | @DefaultTimeZone',
        "instant": r"(Instant|\w*Date\w*|LocalTime)\.(of\w*|parse)\([\d\"]",
        "reading": r"\w+\.now\(\) | System\.currentTimeMillis\( | Date\(\)",
        "draw": r"Math\.random\( | .*\.next(Int|Long|Double|Boolean)\(",
    },
)

KOTLIN = replace(
    JAVA,
    grammars={".kt": "tree_sitter_kotlin:language"},
    tests=rf"x?(test|it|describe|context|should)(\.config\(\))? | {JAVA.tests}",
    markers=(*JAVA.markers, Marker("tests", r"x(test|it|describe|context|should)\(", _SKIPS)),
)

DIALECTS = (JAVASCRIPT, GO, RUBY, JAVA, KOTLIN)
