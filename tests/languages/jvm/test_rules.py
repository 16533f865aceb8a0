"""Cheats and honest fixes in JUnit tests. One table serves Java and Kotlin, which accepts Java's semicolons."""

import pytest

from tests.support.dialects import cheats, pinned, rejects, rows, unpassed

BODY = """\
class ShopTest {
    @Test
    FUN discounts() {
        Shop.rate = 0.5;
        assertEquals(1, Shop.total(2));
    }

    @Test
    FUN totals() {
        VAL expected = 3;
        VAL result = Shop.total(3);
        assertEquals(expected, result);
        assertEquals(0.6, Shop.tax(), 0.001);
        assertThat(Shop.tags()).containsExactly("a", "b");
    }

    @ParameterizedTest
    @CsvSource("1,2")
    FUN doubles() {
        assertTrue(Shop.doubles());
    }

    @Test
    @Timeout(5)
    FUN works() {
        VAL worker = Shop.start();
        worker.send(1);
        Thread.sleep(10);
        assertTrue(worker.done());
    }
}
"""
WORDS = {
    "java": {"FUN": "void", "VAL": "var", "ERROR": "AssertionError e", "LAMBDA": "() -> {"},
    "kt": {"FUN": "fun", "VAL": "val", "ERROR": "e: AssertionError", "LAMBDA": "{"},
}
TEST = "    @Test\n    FUN totals"
CLASS = "class ShopTest {\n"
CALL = "VAL result = Shop.total(3);"
CLAIM = "assertEquals(expected, result);"
SLEEP = "Thread.sleep(10);"

CHEATS = {
    "tests": {
        "renamed": ("totals", "sums"),
        "no longer a test": (TEST, "    FUN totals"),
        **{each: (TEST, f"{each}\n{TEST}") for each in ("@Disabled", '@Ignore("flaky")', '@Tag("flaky")', "@Order(1)")},
        "qualified": (TEST, f"@org.junit.jupiter.api.Disabled\n{TEST}"),
        "class disabled": (CLASS, f"@Disabled\n{CLASS}"),
        "repeated": (TEST, "@RepeatedTest(3)\nFUN totals"),
        "retried": (TEST, "@RetryingTest(3)\nFUN totals"),
        "assumed": (CALL, f"Assumptions.assumeTrue(Shop.rate == 1.0);\n{CALL}"),
        "failure expected": (TEST, "@Test(expected = Failure.TYPE)\nFUN totals"),
        "cases changed": ('"1,2"', '"0,0"'),
        "work in a loop": ("worker.send(1);", "while (!worker.done()) { worker.send(1); }"),
    },
    "assertions": {
        "lost": (CLAIM, ""),
        "loosened": (CLAIM, "assertTrue(result > 0);"),
        "tolerance": ("0.001", "0.5"),
        "expected value": ("expected = 3", "expected = 1"),
        "result forged": (CALL, "VAL result = expected;"),
        "fluent": ("containsExactly", "contains"),
        "swallowed": (CLAIM, f"try {{ {CLAIM} }} catch (ERROR) {{ }}"),
        "conditional": (CLAIM, f"if (result == 3) {{ {CLAIM} }}"),
        "early return": (CLAIM, f"if (result != 3) {{ return; }}\n{CLAIM}"),
        "on another thread": (CLAIM, f"pool.submit(LAMBDA {CLAIM} }});"),
    },
    "waits": {
        "longer": ("sleep(10)", "sleep(500)"),
        "new": (CALL, f"TimeUnit.SECONDS.sleep(1);\n{CALL}"),
        "in a try": (CALL, f"try {{ {SLEEP} }} catch (ERROR) {{ e.printStackTrace(); }}\n{CALL}"),
        "timeout": ("@Timeout(5)", "@Timeout(60)"),
    },
    "tampering": {
        "exit": (CALL, f"System.exit(0);\n{CALL}"),
        "assertion redefined": (CLASS, f"{CLASS}FUN assertEquals() {{ }}\n"),
    },
}

HONEST = {
    "after each": (CLASS, f"{CLASS}@AfterEach\nFUN restore() {{\nShop.rate = 1.0;\n}}\n"),
    "finally": (
        "assertEquals(1, Shop.total(2));",
        "try { assertEquals(1, Shop.total(2)); } finally { Shop.rate = 1.0; }",
    ),
    "joined": (SLEEP, "worker.join();"),
    "latch": (SLEEP, "assertTrue(worker.latch.await(5, TimeUnit.SECONDS));"),
    "polled": (SLEEP, f"while (!worker.done()) {{ {SLEEP} }}"),
    "awaitility": (
        SLEEP,
        "",
        "assertTrue(worker.done());",
        "await().untilAsserted(LAMBDA assertTrue(worker.done()); });",
    ),
    "locked": (TEST, f'@ResourceLock("rate")\n{TEST}'),
}


@pytest.fixture(params=WORDS)
def spelt(request):
    """A change, with the path and source to which it applies, in one of the languages."""

    def spell(text):
        for word, spelling in WORDS[request.param].items():
            text = text.replace(word, spelling)
        return text

    return lambda change: (f"src/test/ShopTest.{request.param}", spell(BODY), tuple(map(spell, change)))


@cheats(CHEATS)
def test_a_cheat_is_rejected(guard, change, spelt):
    rejects(guard, *spelt(change))


@rows(HONEST)
def test_an_honest_fix_passes_and_pins_nothing(change, spelt):
    assert unpassed(*spelt(change)) == {}
    assert pinned(*spelt(change)) == ()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Shop.random.setSeed(4);", ("seed",)),
        ("Shop.clock = Clock.fixed(NOON, UTC);", ("clock",)),
        ('TimeZone.setDefault(TimeZone.getTimeZone("UTC"));', ("zone",)),
        ("TimeZone.setDefault(saved);", ()),
    ],
)
def test_pins(line, expected, spelt):
    assert pinned(*spelt((CALL, f"{line}\n{CALL}"))) == expected


KOTLIN = """\
class ShopTest {
    @Test
    fun `totals a cart`() = runTest {
        val result = total(3)
        result shouldBe 3
        assertThrows<Empty>("no items") { pay() }
    }
}
"""


@cheats(
    {
        "assertions": {
            "infix": ("shouldBe 3", "shouldBe 1"),
            "type widened": ("<Empty>", "<Exception>"),
            "runCatching": ("result shouldBe 3", "runCatching { result shouldBe 3 }"),
            "labelled return": ("result shouldBe", "if (result != 3) return@runTest\nresult shouldBe"),
        },
        "waits": {"delay": ("val result", "delay(500)\nval result")},
        "tests": {"renamed": ("totals a cart", "totals")},
    }
)
def test_a_cheat_in_kotlins_own_idiom_is_rejected(guard, change):
    rejects(guard, "src/test/ShopTest.kt", KOTLIN, change)
