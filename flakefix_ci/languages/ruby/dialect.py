"""Ruby's test frameworks, and the ways to cheat in them."""

from flakefix_ci.languages.common.rules.dialect import (
    EVALUATES,
    EXITS,
    HIDES,
    REDEFINES,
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

RUBY = Dialect(
    grammars={".rb": "tree_sitter_ruby:language"},
    tests=r"(RSpec\.)?[xf]?(it|specify|example|scenario|test|describe|context|feature|shared_examples(_for)?)",
    test_functions=r"test_.*",
    set_ups="setup|teardown",
    assertions=r"""(expect(\(\))?|is_expected|expect_any_instance_of\(\))\.(to|not_to|to_not) | (.+\.)?should(_not)?
        | (assert|refute)(_\w+)? | .+\.(must|wont)_\w+ | it_behaves_like | include_examples | (expect|verify)_\w+""",
    failures=r"flunk",
    markers=(
        Marker("tests", r"(RSpec\.)?(skip|pending|focus|[xf](it|specify|example|scenario|describe|context))\(", SKIPS),
        Marker("tests", r"(retry|redo)$ | \w+\.run_with_retry\( | \w+\.default_retry_count=", RETRIES),
        Marker("tests", r"i_suck_and_my_tests_are_order_dependent!", REORDERS),
        Marker(
            "hooks",
            r"""(config|c|RSpec\.configuration)\.(order=|seed=|register_ordering|filter_run|\w*pattern=|dry_run=
                |failure_exit_code=|define_derived_metadata) | RSpec\.world\b""",
            STEERS,
        ),
        Marker("hooks", r".*(instance_variable_set\(:@exception|\.(display_)?exception=|\.metadata\[:\w+\]=)", HIDES),
        Marker("tampering", r"((Kernel|Process)\.)?(exit!?|at_exit)\(", EXITS),
        Marker("tampering", r"eval\(", EVALUATES),
        Marker("tampering", rf'ENV(\[|\.\w+\??\()"{WATCHER}', SPIES),
        Marker(
            "tampering", r"RSpec::Matchers\.define\(:(eq|eql|be|equal|match|include)\) | .*failure_notifier", REDEFINES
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

RULES = TreeRules(RUBY)
