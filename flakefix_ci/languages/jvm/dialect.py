"""Java's and Kotlin's test frameworks, and the ways to cheat in them."""

from dataclasses import replace

from flakefix_ci.languages.common.rules.dialect import (
    EXITS,
    REORDERS,
    RETRIES,
    SKIPS,
    SPIES,
    STEERS,
    WATCHER,
    Dialect,
    Marker,
)
from flakefix_ci.languages.common.rules.rules import TreeRules

JAVA = Dialect(
    grammars={".java": "tree_sitter_java:language"},
    tests=r"(DynamicTest\.)?dynamicTest",
    test_functions=r"@(Test|ParameterizedTest|RepeatedTest|RetryingTest|Test(Factory|Template)|Theory) | test[A-Z_].*",
    set_ups=r"@(Before|After)\w* | setUp | tearDown",
    assertions=r"""(\w+\.)*(assert|verify)\w*(\(\).*)? | (then|expectThat)\(\)\..+ | .+\.(andExpect|should[A-Z]\w*)
        | should(Not)?Throw\w* | assert""",
    failures=r"(\w+\.)*fail",
    markers=(
        Marker("tests", r"@(Disabled|Enabled|Ignore|Tag|Category|ExpectedToFail)\w*", SKIPS),
        Marker("tests", r"(\w+\.)*(assum(e|ing)[A-Z]\w*|Assumptions\.abort|abort)\(", SKIPS),
        Marker("tests", r"(TestAborted|AssumptionViolated|Skip)Exception$", SKIPS),
        Marker("tests", r"@(Repeat|Retry|Flaky|Rerun)\w* | Retry(Rule|Analyzer|Extension)$", RETRIES),
        Marker("tests", r"@(Order|TestMethodOrder|TestClassOrder|FixMethodOrder|OrderWith)\(", REORDERS),
        Marker(
            "hooks",
            r"(\w*ExecutionExceptionHandler|InvocationInterceptor|ExecutionCondition|IRetryAnalyzer|IHookable)$",
            STEERS,
        ),
        Marker("tampering", r"(System\.exit|exitProcess|.*\.halt)\(", EXITS),
        Marker("tampering", rf'System\.getenv\("{WATCHER} | System\.getProperty\("flakefix', SPIES),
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
    rewordings=(
        (r"^(\w+\.)*Assert(ions)?\.", ""),
        (r"\bthis\.", ""),
        # To wait for a future's error checks all that a look at its state did.
        (
            r"^assertThrows\((?:Execution|Completion)Exception\.class,\(\)->(.+)\.(?:get|join)\(.*\)\)$",
            r"assertTrue(\1.isCompletedExceptionally())",
        ),
    ),
    unordered=(
        (r"\.containsExactlyInAnyOrder", ".containsExactly"),
        (r"\.stream\(\)\.sorted\(\)\.toList\(\)|\.sorted\(\)", ""),
    ),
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
    markers=(*JAVA.markers, Marker("tests", r"x(test|it|describe|context|should)\(", SKIPS)),
)

JAVA_RULES, KOTLIN_RULES = TreeRules(JAVA), TreeRules(KOTLIN)
