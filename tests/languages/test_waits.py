"""The patches that each language writes for timing, order and leaks. Each must also pass the guards on its text."""

from textwrap import dedent

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.factors import BUSY_PORTS
from flakefix_ci.domain.findings import Diagnosis, Reproduction, Tally, Timing
from flakefix_ci.domain.interruptions import Interruption, Statement
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Execution, Signature
from flakefix_ci.guards import Allowlist, inspect_patch
from flakefix_ci.repair.mechanical import propose
from tests.support.conditions import CAUSES

# Each file is a diff: the remedy removes its `-` lines and adds its `+` lines. The line marked `!` fails.
CASES = {
    "go waits under the lock": (
        "early check",
        "oven_test.go",
        """
         package oven
         import (
         \t"testing"
         \t"time"
         )
         func TestIt(t *testing.T) {
         \toven := Start()
        -\ttime.Sleep(time.Millisecond)
        +\tfor deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
        +\t\toven.mu.Lock()
        +\t\tdone := oven.heat >= 200
        +\t\toven.mu.Unlock()
        +\t\tif done {
        +\t\t\tbreak
        +\t\t}
        +\t}
         \toven.mu.Lock()
        !\tif oven.heat < 200 {
         \t\tt.Error("cold")
         \t}
         }
        """,  # noqa: E501
    ),
    "go waits for what a helper checks": (
        "early check",
        "oven_test.go",
        """
         package oven
         import (
         \t"os"
         \t"testing"
         \t"time"
         )
         func TestIt(t *testing.T) {
         \tBake("tray")
        -\t<-time.After(time.Millisecond)
        +\tfor deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
        +\t\tif _, err := os.Stat("tray/loaf"); err == nil {
        +\t\t\tbreak
        +\t\t}
        +\t}
        !\texists(t, "tray/loaf")
         }
         func exists(t *testing.T, path string) {
         \tt.Helper()
         \tinfo, err := os.Stat(path)
         \tensure(t, err == nil, info)
         }
         func ensure(t *testing.T, ok bool, seen interface{}) {
         \tif !ok {
         \t\tt.Fatal(seen)
         \t}
         }
        """,  # noqa: E501
    ),
    "python waits for what a helper checks": (
        "early check",
        "test_oven.py",
        """
         import time
         def assert_hot(appliance, least):
             heat = appliance.heat
             assert heat >= least, "heat"
         def TestIt(oven):
             oven.start()
        -    time.sleep(0.1)
        +    deadline = time.monotonic() + 10
        +    while oven.heat < 200 and time.monotonic() < deadline:
        +        time.sleep(0.01)
        !    assert_hot(oven, least=200)
        """,
    ),
    "ruby waits for what a helper checks": (
        "early check",
        "oven_spec.rb",
        """
         def expect_heat(degrees)
           expect(oven.heat).to eq(degrees)
         end
         it "TestIt" do
           oven.start
        -  sleep 0.1
        +  deadline = Time.now + 10
        +  sleep 0.01 until oven.heat == 200 || Time.now > deadline
        !  expect_heat(200)
         end
        """,
    ),
    "java waits for what a helper checks": (
        "early check",
        "OvenTest.java",
        """
         class OvenTest {
           @Test
           void TestIt() throws Exception {
        -    Thread.sleep(5);
        +    long deadline = System.currentTimeMillis() + 10_000;
        +    while (oven.heat() != 200 && System.currentTimeMillis() < deadline) {
        +      Thread.sleep(10);
        +    }
        !    checkHeat(oven, 200);
           }
           void checkHeat(Oven appliance, int degrees) {
             assertEquals(degrees, appliance.heat());
           }
         }
        """,
    ),
    "vitest repeats a helper that checks": (
        "early check",
        "oven.test.js",
        """
         import { test, vi } from 'vitest';
         test('TestIt', async () => {
           oven.start();
        -  await sleep(25);
        +  await vi.waitFor(() => expectHot(oven), { timeout: 4000 });
        !  expectHot(oven);
         });
        """,
    ),
    "go waits on the channel": (
        "early check",
        "oven_test.go",
        """
         package oven
         import "time"
         func TestIt(t *testing.T) {
         \tdone := Start()
        -\ttime.Sleep(time.Millisecond)
         \tselect {
         \tcase <-done:
        -\tdefault:
        +\tcase <-time.After(10 * time.Second):
        !\t\tt.Fatal("not done")
         \t}
         }
        """,
    ),
    "ruby joins its thread": (
        "early check",
        "oven_spec.rb",
        """
         it "TestIt" do
           baker = Thread.new { oven.start }
        -  sleep 0.1
        +  baker.join(10)
        !  expect(oven).to be_hot
         end
        """,
    ),
    "java waits for a future that fails": (
        "early check",
        "OvenTest.java",
        """
         import static org.junit.jupiter.api.Assertions.assertFalse;
        +import static org.junit.jupiter.api.Assertions.assertThrows;
         import static org.junit.jupiter.api.Assertions.assertTrue;
         import java.util.concurrent.CompletableFuture;
        +import java.util.concurrent.ExecutionException;
        +import java.util.concurrent.TimeUnit;
         class OvenTest {
           @Test
           void TestIt() {
             CompletableFuture<Loaf> burnt = oven.bake(900);
        +    assertThrows(ExecutionException.class, () -> burnt.get(10, TimeUnit.SECONDS));
        !    assertTrue(burnt.isCompletedExceptionally());
           }
         }
        """,
    ),
    "java waits for a future": (
        "early check",
        "OvenTest.java",
        """
         import static java.util.concurrent.TimeUnit.SECONDS;
         class OvenTest {
           @Test
        -  void TestIt() throws InterruptedException {
        +  void TestIt() throws Exception {
             var baking = pool.submit(oven::start);
        -    Thread.sleep(5);
        +    baking.get(10, SECONDS);
        !    assertTrue(oven.isHot());
           }
         }
        """,
    ),
    "python holds a task that must time out": (
        "hurry",
        "test_oven.py",
        """
         import asyncio
         async def TestIt(oven):
             task = None
        +    release = asyncio.Event()
             async def bake():
                 nonlocal task
        -        task = asyncio.create_task(asyncio.sleep(0.2))
        +        task = asyncio.create_task(asyncio.wait_for(release.wait(), 10))
                 assert task
                 await task
        !    with pytest.raises(TimeoutError):
                 await oven.run(bake, limit=0.1)
        +    release.set()
        """,
    ),
    "python holds a thread that must still run": (
        "hurry",
        "test_oven.py",
        """
        -import time
        +import threading
         def TestIt(oven):
        +    release = threading.Event()
        +
        -    oven.start(lambda: time.sleep(0.2))
        +    oven.start(lambda: release.wait(10))
        !    assert not oven.is_free
        +    release.set()
        """,
    ),
    "node's assert gets a wait": (
        "early check",
        "oven.test.js",
        """
         import assert from 'node:assert';
        -import { setTimeout as sleep } from 'node:timers/promises';
         test('TestIt', async () => {
           oven.start();
        -  await sleep(25);
        +  const deadline = Date.now() + 4000;
        +  while (oven.trays[0]?.heat !== 200 && Date.now() < deadline) {
        +    await new Promise((resolve) => setTimeout(resolve, 10));
        +  }
        !  assert.equal(oven.trays[0].heat, 200, 'cold');
         });
        """,
    ),
    "chai gets a wait": (
        "early check",
        "oven.test.js",
        """
         it('TestIt', async () => {
        +  const deadline = Date.now() + 4000;
        +  while (oven.trays.length !== 2 && Date.now() < deadline) {
        +    await new Promise((resolve) => setTimeout(resolve, 10));
        +  }
        !  expect(oven.trays).to.have.length(2);
         });
        """,
    ),
    "python waits for its child": (
        "early check",
        "test_oven.py",
        """
         import subprocess
        -import time
         def TestIt(log):
             baker = subprocess.Popen(["bake", log])
        -    time.sleep(0.3)
        +    baker.wait(timeout=10)
        !    assert log.read_text() == "done"
        """,
    ),
    "go waits for both results": (
        "early check",
        "oven_test.go",
        """
         package oven
         import "time"
         func TestIt(t *testing.T) {
        -\ttime.Sleep(time.Millisecond)
        +\tdeadline := time.Now().Add(10 * time.Second)
        +\tfor (top.Heat() != 1 || low.Heat() != 2) && time.Now().Before(deadline) {
        +\t\ttime.Sleep(10 * time.Millisecond)
        +\t}
         \tif top.Heat() != 1 {
         \t\tt.Fatal("cold")
         \t}
        !\tif low.Heat() != 2 {
         \t\tt.Fatal("cold")
         \t}
         \treturn
         }
        """,
    ),
    "go waits with testify": (
        "early check",
        "oven_test.go",
        """
         package oven
         import "time"
         func TestIt(t *testing.T) {
        -\ttime.Sleep(time.Millisecond)
        +\trequire.Eventually(t, func() bool { return oven.Hot() }, 10*time.Second, 10*time.Millisecond)
        !\trequire.True(t, oven.Hot())
         }
        """,
    ),
    "java waits with awaitility": (
        "early check",
        "src/test/java/OvenTest.java",
        """
         import static org.awaitility.Awaitility.await;
         class OvenTest {
           @Test void TestIt() throws Exception {
        -    Thread.sleep(5);
        +    await().untilAsserted(() -> assertTrue(oven.isHot()));
        !    assertTrue(oven.isHot());
           }
         }
        """,
    ),
    "python lets the system choose the port": (
        "resource",
        "test_oven.py",
        """
         import urllib.request
        -PORT = 8765
         def TestIt():
        -    server = HTTPServer(("localhost", PORT), Handler)
        +    server = HTTPServer(("localhost", 0), Handler)
        +    port = server.server_address[1]
        -    assert get("http://localhost:8765/heat") == get(f"http://localhost:{PORT}/")
        +    assert get(f"http://localhost:{port}/heat") == get(f"http://localhost:{port}/")
        """,
    ),
    "python locks a method of the product": (
        "race",
        "oven.py",
        """
         import math
        +import threading


         class Oven:
             def __init__(self):
                 self.heat = 0
        +        self._lock = threading.RLock()

             def warm(self):
                 "By one degree."
        -        before = self.heat
        !-        self.heat = before + 1
        +        with self._lock:
        +            before = self.heat
        +            self.heat = before + 1
        """,
    ),
    "python lets a folder exist": (
        "race",
        "oven.py",
        """
         def store(folder):
        -    if not os.path.isdir(folder):
        !-        os.makedirs(folder)
        +    os.makedirs(folder, exist_ok=True)
        """,
    ),
    "go locks a method of the product": (
        "race",
        "oven.go",
        """
         package oven
         import (
         \t"math"
        +\t"sync"
         )
         type Oven struct {
        +\tmu sync.Mutex
         \theat int
         }
         func (o *Oven) Warm() {
        +\to.mu.Lock()
        +\tdefer o.mu.Unlock()
         \tbefore := o.heat
        !\to.heat = before + 1
         }
        """,
    ),
    "java locks a method of the product": (
        "race",
        "src/main/java/Oven.java",
        """
         class Oven {
        -  public void warm() {
        +  public synchronized void warm() {
             int before = heat;
        !    heat = before + 1;
           }
         }
        """,
    ),
    "go sets a variable through the test": (
        "victim",
        "oven_test.go",
        """
         package oven
         import (
        -\t"os"
         \t"testing"
         )
         func TestIt(t *testing.T) {
        -\tos.Setenv("UNIT", "F")
        +\tt.Setenv("UNIT", "F")
         }
        """,
    ),
    "go restores a global": (
        "victim",
        "oven_test.go",
        """
         package oven
         import "testing"
         func TestIt(t *testing.T) {
         \tlocal := 1
         \tlocal = 2
        +\toriginal := Limit
        +\tt.Cleanup(func() { Limit = original })
         \tLimit = local
         }
        """,
    ),
    "jest polls, and its test becomes async": (
        "early check",
        "oven.test.js",
        """
        -test('TestIt', () => {
        +test('TestIt', async () => {
             const ring = start()
        +    const deadline = Date.now() + 4000
        +    while (ring.mock.calls.length < 2 && Date.now() < deadline) {
        +        await new Promise((resolve) => setTimeout(resolve, 10))
        +    }
        !    expect(ring).toHaveBeenCalledTimes(2)
         })
        """,
    ),
    "vitest reads anew what the test read once": (
        "early check",
        "oven.test.ts",
        """
        -import { expect, test } from 'vitest';
        +import { expect, test, vi } from 'vitest';
        -const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
         test('TestIt', async () => {
           const oven = start();
        -  await sleep(5);
        +  await vi.waitFor(() => expect(oven.dial().heat).toBe(200), { timeout: 4000 });
           const dial = oven.dial();
        !  expect(dial.heat).toBe(200);
         });
        """,
    ),
    "jest freezes the clock": (
        "two readings",
        "oven.test.js",
        """
        +afterEach(() => {
        +  jest.useRealTimers();
        +});
        +
         test('TestIt', () => {
        +  jest.useFakeTimers();
        !  expect(start().since).toBe(Date.now());
         });
        """,
    ),
    "rspec polls": (
        "early check",
        "spec/oven_spec.rb",
        """
         it "TestIt" do
        -  sleep(0.2)
        +  deadline = Time.now + 10
        +  sleep 0.01 until oven.hot? || Time.now > deadline
        !  expect(oven).to be_hot
         end
        """,
    ),
    "rspec ignores order": (
        "unordered",
        "spec/oven_spec.rb",
        """
         it "TestIt" do
        !-  expect(oven.racks).to eq([1, 2])
        +  expect(oven.racks).to contain_exactly(1, 2)
         end
        """,
    ),
    **{
        f"rspec restores {place}": (
            "victim",
            "spec/oven_spec.rb",
            f"""
             RSpec.describe Oven do
            +  around do |example|
            +    original = {place}
            +    example.run
            +  ensure
            +    {place} = original
            +  end
            +
               it "TestIt" do
                 {write}
               end
             end
            """,
        )
        for write, place in (
            ("described_class.unit = :f", "described_class.unit"),
            ("Oven.configure { |c| c.unit = :f }", "Oven.config.unit"),
        )
    },
    "rspec restores a variable": (
        "victim",
        "spec/oven_spec.rb",
        """
         RSpec.describe Oven do
        +  around do |example|
        +    original = ENV["UNIT"]
        +    example.run
        +  ensure
        +    ENV["UNIT"] = original
        +  end
        +
           it "is cold" do
           end
           it "TestIt" do
             ENV["UNIT"] = "F"
           end
         end
        """,
    ),
    "java polls, and declares it": (
        "early check",
        "src/test/java/OvenTest.java",
        """
         class OvenTest {
             @Test
        -    void TestIt() {
        +    void TestIt() throws InterruptedException {
                 oven.start();
        +        long deadline = System.currentTimeMillis() + 10_000;
        +        while (oven.heat() != 200 && System.currentTimeMillis() < deadline) {
        +            Thread.sleep(10);
        +        }
        !        assertEquals(200, oven.heat());
             }
         }
        """,
    ),
    "kotlin restores the locale": (
        "victim",
        "src/test/kotlin/OvenTest.kt",
        """
        +import org.junit.jupiter.api.AfterEach
         import org.junit.jupiter.api.Assertions.assertEquals
         import org.junit.jupiter.api.Test
         class OvenTest {
        +    private val original = Locale.getDefault()
        +
        +    @AfterEach
        +    fun restoreLocale() {
        +        Locale.setDefault(original)
        +    }
        +
             @Test
             fun TestIt() {
                 Locale.setDefault(Locale.FRANCE)
             }
         }
        """,
    ),
    "python uses the file's own helper": (
        "early check",
        "test_oven.py",
        """
        -import time
         from helpers import wait_for
         def TestIt(oven):
        -    time.sleep(1)
        +    wait_for(lambda: oven.is_hot)
        !    assert oven.is_hot
        """,
    ),
    "python moves a file's time": (
        "file-times",
        "test_oven.py",
        """
        +import os
         import sys
         def TestIt(recipe):
             recipe.write_text("200")
        +    # Both writes may fall in one tick of the file system's clock.
        +    later = os.stat(recipe).st_mtime + 10
        +    os.utime(recipe, (later, later))
        !    assert load(recipe) == 200
        """,
    ),
}


def remedies(what, path, source, line, error="Error", product=b"", beside=None):
    case, kind = Case("it", path, ("TestIt",)), what if what in CAUSES else "timing"
    late = Statement(path if what == "race" else "product", "", "", line=line)
    failing = Condition(("it",), edits=(Interruption(late, 1),)).given(BUSY_PORTS, (8765,) * (what == "resource"))
    timing = Timing(0.1, what, Statement(path, "", "", line=line)) if kind == "timing" else None
    failure = Execution("it", "failed", 0, Signature(error, path), line=line)
    found = Reproduction("it", CAUSES[kind], failing, None, failure, Tally(3, 3), ("it",), timing=timing)
    inventory = Inventory((case,), packages=frozenset({"vitest" if b"vitest" in source else "jest"}))
    tests = {path: source, **(beside or {})}
    read = {"product": product, **tests}.get
    allowlist = Allowlist(list(tests))
    for patch in propose(Context(Diagnosis(found), inventory, read, bool, bool, allowlist.is_test, tests)):
        checks = inspect_patch(patch, allowlist=allowlist, read=read, target=case, nature=CAUSES[kind].nature)
        assert [check for check in checks if check.status != "passed"] == []
        yield "".join(edit.after.decode() for edit in patch.edits)


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("name", CASES)
def test_the_patch_reads_as_the_project_would_write_it(name, newline):
    what, path, diff = CASES[name]
    rows = dedent(diff.removeprefix("\n")).splitlines()
    rows = [row or " " for row in rows]
    line = next((n for n, row in enumerate((x for x in rows if x[0] != "+"), 1) if row[0] == "!"), 0)
    rows = [row[1:] if row.startswith("!-") else row for row in rows]
    before, after = ("".join(row[1:] + newline for row in rows if row[0] != mark) for mark in "+-")
    assert next(remedies(what, path, before.encode(), line)) == after


def test_no_remedy_hides_a_race_in_the_product():
    assert not list(remedies("race", "test_oven.py", b"def TestIt(oven):\n    assert oven.is_hot\n", 2))


def test_a_wait_copes_with_a_key_that_is_not_there_yet_and_with_a_later_check():
    source = b'def TestIt(oven):\n    assert oven.heat["top"] == 1\n    assert oven.heat["low"] == 2\n'
    loops = [
        each.split("while ")[1].split(" and time")[0]
        for each in remedies("early check", "test_a.py", source, 2, "KeyError")
    ]
    assert loops == [
        '("top" not in oven.heat or "low" not in oven.heat)',
        '"top" not in oven.heat',
        '("top" not in oven.heat or oven.heat["top"] != 1)',
        '"low" not in oven.heat',
        '("low" not in oven.heat or oven.heat["low"] != 2)',
    ]


def test_a_dropped_promise_is_awaited():
    source = b"test('TestIt', async () => {\n  oven.start();\n  await sleep(5);\n  assert(oven.hot);\n});\n"
    patched = next(remedies("early check", "a.test.js", source, 4, product=b"class Oven { async start() {} }"))
    assert patched == "test('TestIt', async () => {\n  await oven.start();\n  assert(oven.hot);\n});\n"


def test_a_promise_that_the_test_listens_to_is_awaited():
    source = "test('TestIt', async () => {\n  baked.then(serve);\n  await sleep(5);\n  assert(oven.hot);\n});\n"
    assert next(remedies("early check", "a.test.js", source.encode(), 4)) == source.replace("sleep(5)", "baked")


def test_go_closes_an_object_whose_close_waits_for_its_work():
    source = (
        'package oven\nimport (\n\t"testing"\n\t"time"\n)\nfunc TestIt(t *testing.T) {\n\toven := New()\n'
        "\tdefer oven.Close()\n\toven.Bake()\n\ttime.Sleep(5)\n\tif !oven.hot {\n\t\tt.Fail()\n\t}\n}\n"
    )
    product = "func New() *Oven {\n}\nfunc (o *Oven) Close() {\n\tclose(o.queue)\n\t<-o.done\n}\n"

    def first(product):
        return next(remedies("early check", "a_test.go", source.encode(), 11, product=product.encode()))

    assert "\toven := New()\n\toven.Bake()\n\toven.Close()\n\tif " in first(product)
    assert "defer oven.Close()" in first(product.replace("\t<-o.done\n", ""))


def test_go_waits_for_a_collector_without_emptying_it():
    source = b"package oven\nfunc TestIt(t *testing.T) {\n\tgot := rack.take()\n\tcompare(t, got)\n}\n"
    helpers = (
        b'package oven\nimport "sync"\nfunc (r *Rack) take() []Loaf {\n\tr.mu.Lock()\n\tdefer r.mu.Unlock()\n'
        b"\tall := append([]Loaf{}, r.loaves...)\n\tr.loaves = nil\n\treturn all\n}\n"
    )
    [both] = remedies("early check", "a_test.go", source, 4, beside={"rack_test.go": helpers})
    assert "\track.waitForAny()\n\tgot := rack.take()\n" in both
    assert "\t\tr.mu.Lock()\n\t\tdone := len(r.loaves) > 0\n" in both
    assert '\t"sync"\n\t"time"\n' in both


def test_no_wait_repeats_a_helper_that_acts():
    source = b"def check(oven):\n    oven.open()\n    assert oven.is_hot\ndef TestIt(oven):\n    check(oven)\n"
    assert not list(remedies("early check", "test_a.py", source, 5))


@pytest.mark.parametrize(
    ("path", "source", "before"),
    [
        ("test_a.py", "def TestIt():\n  oven = Oven()\n  oven.start()\n  assert oven.hot\n", "assert not oven.hot"),
        (
            "a.test.js",
            "test('TestIt', () => {\n  const oven = make();\n  oven.start();\n  expect(oven.heat).toBe(2);\n});\n",
            "expect(oven.heat).not.toBe(2);",
        ),
        (
            "a_spec.rb",
            "it 'TestIt' do\n  oven = Oven.new\n  oven.start\n  expect(oven).to be_hot\nend\n",
            "expect(oven).not_to be_hot",
        ),
    ],
)
def test_the_last_resort_also_checks_the_state_before_the_work(path, source, before):
    plain, *_, last = remedies("early check", path, source.encode(), 4)
    assert last == plain.replace("  oven.start", f"  {before}\n  oven.start")


AROUND = {
    ".py": "def TestIt(self):\n    {}\n",
    ".go": 'package oven; import "time"; func TestIt(t *testing.T) {{\n\t{}\n}}\n',
    ".js": "test('TestIt', () => {{\n  {}\n}});\n",
    ".rb": "it 'TestIt' do\n  {}\nend\n",
    ".java": "class A {{ @Test void TestIt() {{\n  {}\n}} }}\n",
}


@pytest.mark.parametrize(
    ("suffix", "check", "wait"),
    [
        (".py", "bell.ring.assert_called_once_with(2)", "while not bell.ring.called and "),
        (".py", "self.assertIsNotNone(oven.loaf)", "while oven.loaf is None and "),
        (".go", "require.NotEmpty(t, oven.Loaves())", "{ return len(oven.Loaves()) != 0 }"),
        (".go", "assert.NoError(t, oven.Ready())", "{ return oven.Ready() == nil }"),
        (".js", "expect(oven.heat).toBeGreaterThan(9);", "while (oven.heat <= 9 && "),
        (".rb", "expect(oven.heat).to be >= 9", "until oven.heat >= 9 || "),
        (".rb", "assert_includes oven.loaves, :rye", "until oven.loaves.include?(:rye) || "),
        (".java", "assertThat(oven.loaves()).hasSize(2);", "while (oven.loaves().size() != 2 && "),
        (".java", "assertNotNull(oven.loaf());", "while (oven.loaf() == null && "),
    ],
)
def test_a_check_in_any_common_spelling_gets_a_wait(suffix, check, wait):
    assert wait in next(remedies("early check", f"oven_test{suffix}", AROUND[suffix].format(check).encode(), 2))
