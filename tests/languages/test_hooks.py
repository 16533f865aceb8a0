"""Hooks leave each language's code as it was, until a plan tells one to pause."""

import ast
import re
import sysconfig
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import CLOCK, SEED
from flakefix_ci.domain.interruptions import Interruption, Logpoint
from flakefix_ci.domain.patches import UNPATCHED
from flakefix_ci.domain.trials import Watch
from flakefix_ci.lab.instrumentation import MOST_FILES, Instrumentation, nearby
from flakefix_ci.lab.recording import record
from flakefix_ci.languages import instrumenter_for
from tests.languages.jvm.test_runner import maven, pom
from tests.support.node import bench_of, node_project
from tests.support.projects import make_project
from tests.support.toolchains import program

ODD_PYTHON = (
    b"def first(x): return x\n\n\n@first\ndef second():\n    if(x := 1): pass\n    with (a as b): c\n",
    b'\xef\xbb\xbf"""Doc."""\r\nfrom __future__ import annotations\r\ndef f():\r\n    "\xc3\xa9"; g()\r\n',
    b"def only():\n    for x in *a, *b:\n        yield",
)
LIBRARY = ("asyncio/tasks.py", "contextlib.py", "dataclasses.py", "http/server.py", "unittest/mock.py")


@pytest.mark.parametrize("source", [*ODD_PYTHON, *LIBRARY], ids=lambda each: str(each)[:20])
def test_python_keeps_its_lines_and_docstrings(tmp_path, source):
    source = source if isinstance(source, bytes) else Path(sysconfig.get_path("stdlib"), source).read_bytes()
    [edit] = Instrumentation(instrumenter_for("a.py"), {"a.py": source}, tmp_path / "plan").patch.edits
    compile(edit.after, "a.py", "exec")

    def outline(code):
        nodes = (each for each in ast.walk(ast.parse(code)) if isinstance(each, ast.FunctionDef | ast.Module))
        return sorted((getattr(each, "lineno", 0), ast.get_docstring(each) or "") for each in nodes)

    assert outline(edit.after) == outline(source)


def test_in_a_large_project_only_what_the_test_names_gets_hooks():
    files = {f"lib/other{n}.rb": b"" for n in range(MOST_FILES)}
    files |= {"spec/a_spec.rb": b"MailQueue.new", "lib/mail_queue.rb": b"require 'smtp'", "lib/smtp.rb": b""}
    assert nearby(["spec/a_spec.rb"], files, files.get) == ["spec/a_spec.rb", "lib/mail_queue.rb", "lib/smtp.rb"]


def assert_pause_fails_it(bench, text, expression, value):
    """The test waits 0.4 s for background work, one statement of which starts with `text`. Then it checks."""
    alone = Condition(bench.inventory.ids[:1])
    recording = record(bench, alone)
    [late] = {each.statement for each in recording.visits if each.statement.text.startswith(text)}
    assert all(recording.is_beside(each.event) for each in recording.visits if each.statement == late)
    assert not late.yields or late in recording.suspending
    [test] = alone.order
    assert bench.run(replace(alone, edits=(Interruption(late, 1.5, range(2, 3)),))).passed(test)
    check = next(x.statement for x in recording.visits if re.match(r"if |expect|org.junit", x.statement.text))
    watch = Watch(events=True, logpoints=(Logpoint(check, expression),))
    trial = bench.run(replace(alone, edits=(Interruption(late, 1.5),)), watch=watch)
    assert [each.value for each in trial.events if each.mark == "logged"] == [f"{expression} = {value}"]
    failure = trial.of(test)
    assert failure.status == "failed"
    assert (
        failure.signature.statement == bench.read(failure.signature.file).decode().split("\n")[failure.line - 1].strip()
    )


def test_go(tmp_path):
    tests = """\
        package oven
        import ("math/rand"; "sync/atomic"; "testing"; "time")
        func TestHeats(t *testing.T) {
            var hot int32
            go func() {
                atomic.StoreInt32(&hot, 1)
            }()
            time.Sleep(400 * time.Millisecond)
            if atomic.LoadInt32(&hot) == 0 {
                t.Error("cold")
            }
        }
        func TestTells(t *testing.T) {
            rand.Seed(time.Now().UnixNano())
            t.Errorf("%d %d %v", time.Now().Year(), rand.Int(), time.Since(time.Now()) < time.Minute)
        }
    """
    repo = make_project(tmp_path / "oven", {"go.mod": "module example.com/oven\n", "oven_test.go": tests})
    with bench_of(repo, program("go"), "test", "./...") as bench:
        assert_pause_fails_it(bench, "atomic.StoreInt32", "hot", "0")
        test = bench.inventory.ids[1]
        moved = Condition((test,)).given(CLOCK, datetime(2011, 6, 1, tzinfo=UTC).isoformat())
        said = [bench.run(moved.given(SEED, seed)).of(test).message.split()[1:] for seed in (1, 1, 2)]
    assert said[0] == said[1] != said[2]
    assert said[0][::2] == ["2011", "true"]


def test_ruby(tmp_path):
    spec = """\
        RSpec.describe "an oven" do
          it "heats" do
            hot = false
            Thread.new { hot = true }
            sleep 0.4
            expect(hot).to be true
          end
        end
    """
    with bench_of(make_project(tmp_path / "oven", {"spec/oven_spec.rb": spec}), program("rspec")) as bench:
        assert_pause_fails_it(bench, "hot = true", "hot.to_s", '"false"')


def test_typescript_pauses_only_what_really_waits(tmp_path):
    source = """\
        import { readFile } from 'node:fs/promises'
        import { expect, test } from 'vitest'
        const oven = { hot: false }
        async function heat(): Promise<void> {
          await Promise.resolve()
          const manual: Buffer = await readFile('package.json')
          oven.hot = manual.length > 0
        }
        test('heats', async () => {
          void heat()
          await new Promise((resolve) => setTimeout(resolve, 400))
          expect(oven.hot).toBe(true)
        })
    """
    with bench_of(node_project(tmp_path / "oven", {"oven.test.ts": source}), "npx", "vitest", "run") as bench:
        assert_pause_fails_it(bench, "await readFile", "oven", "{ hot: false }")
        suspending = record(bench, Condition(bench.inventory.ids)).suspending
    assert {each.line for each in suspending} == {6, 11}


def test_java_also_tells_its_lines(tmp_path):
    file = "src/test/java/OvenTest.java"
    source = """\
        public class OvenTest {
            volatile boolean hot;
            @org.junit.Test public void heats() throws Exception {
                new Thread(() -> {
                    hot = java.util.UUID.randomUUID().version() == 4 + (int) Math.random();
                }).start();
                Thread.sleep(400);
                org.junit.Assert.assertTrue(hot);
            }
        }
    """
    repo = make_project(tmp_path / "oven", {file: source, "pom.xml": pom([("junit", "junit")], "")})
    with bench_of(repo, *maven("test")) as bench:
        assert_pause_fails_it(bench, "hot =", "hot", "false")
        trial = bench.run(Condition(bench.inventory.ids).given(SEED, 3), watch=Watch(lines=True))
        assert (trial.passing, trial.lines) == (set(bench.inventory.ids), {file: {4, 5, 7, 8}})
        assert bench.hooks.around(bench.inventory.ids[0], UNPATCHED).statements[0].top
