"""The match between a failure in the lab and a report that the runner itself wrote.

Each test checks `first()` and then `second()`, in the same way. A file outside the project says which goes wrong.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.junit import read_reports
from flakefix_ci.lab.signatures import resembles
from flakefix_ci.repair.targets import failures
from tests.languages.jvm.test_runner import QUICK, maven, pom
from tests.support.lab import PYTEST
from tests.support.node import bench_of, node_project
from tests.support.projects import make_project
from tests.support.toolchains import artifact, program, shell
from tests.support.tools import require

REPORTED = "first apple"
IN_THE_LAB = {"first pear": True, "second apple": False, "raise apple": False}


@pytest.fixture
def way(tmp_path):
    path = tmp_path / "way"
    path.write_text(REPORTED)
    return path


def report_of(repo, command, written="report.xml"):
    """Written in another folder than the lab's, as in CI."""
    job = shutil.copytree(repo, repo.with_name("builds"), symlinks=True, dirs_exist_ok=True)
    done = shell(job, shlex.join(["env", *map(str, command)]))
    report = read_reports(sorted(job.glob(written)))
    assert report.having("failed"), done.stdout + done.stderr
    return report


def assert_matches(repo, command, way, reports, count):
    wrong = []
    with bench_of(repo, *command) as bench:
        reported = {name: failures(bench, None, report) for name, report in reports.items()}
        assert {len(each) for each in reported.values()} == {count}
        for setting, expected in IN_THE_LAB.items():
            way.write_text(setting)
            trial = bench.run(Condition())
            for name, failure in ((name, failure) for name, each in reported.items() for failure in each):
                seen = trial.of(failure.test)
                if setting.startswith("raise") and not seen:  # a panic ends Go's process
                    continue
                if setting.startswith("second") and name in ("line", "no"):  # these styles say nothing of where
                    continue
                assert seen.status == "failed"
                if resembles(seen, failure, bench.read) != expected:
                    wrong.append(f"{name}, {setting}:\n{seen}\n{failure.message}\n{failure.details}")
    assert not wrong, "\n\n".join(wrong)


def twice(template, check, joint):
    return template.replace("BODY", joint.join(check.replace("CALL", f"{name}()") for name in ("first", "second")))


def test_pytest(tmp_path, way):
    shop = f"""
        import traceback

        def answer(name):
            wrong, value = open({str(way)!r}).read().split()
            if wrong == "raise":
                raise KeyError(value)
            return value if wrong == name else "fine"

        def first(): return answer("first")
        def second(): return answer("second")

        def crash(value):
            try:
                assert value == "fine"
            except AssertionError:
                return traceback.format_exc()

        def in_worker(value):
            if text := crash(value):
                raise RuntimeError(f"\\n{{text}}\\n>   in the worker\\nE   ValueError: {{value}}")

        def in_group(value):
            if value != "fine":
                raise ExceptionGroup("tasks failed", [ValueError(value)])
    """
    checks = {
        "bare": "assert CALL == 'fine'",
        "worded": "assert CALL == 'fine', f'got {CALL}'",
        "long": "assert CALL == (\n        'fine'\n    )",
        "nested": "assert not crash(CALL), crash(CALL)",
        "worker": "in_worker(CALL)",
        "group": "in_group(CALL)",
    }
    source = "import unittest\nfrom shop import *\n"
    source += "".join(twice(f"def test_{name}():\n    BODY\n", check, "\n    ") for name, check in checks.items())
    source += twice(
        "class T(unittest.TestCase):\n  def test_it(self):\n    BODY\n", "self.assertEqual(CALL, 'fine')", "\n    "
    )
    repo = make_project(tmp_path / "shop", {"shop.py": shop, "test_shop.py": source})
    styles = ("auto", "long", "short", "native", "line", "no")
    reports = {style: report_of(repo, [*PYTEST, f"--tb={style}", "--junitxml=report.xml"]) for style in styles}
    assert_matches(repo, PYTEST, way, reports, len(checks) + 1)


def javascript(way):
    return f"""
        const {{ readFileSync }} = require('node:fs');
        function answer(name) {{
          const [wrong, value] = readFileSync({json.dumps(str(way))}, 'utf8').split(' ');
          if (wrong === 'raise') throw new Error(value);
          return wrong === name ? value : 'fine';
        }}
        exports.first = () => answer('first');
        exports.second = () => answer('second');
    """


@pytest.mark.parametrize("runner", ["jest", "vitest", "playwright"])
def test_javascript(tmp_path, way, runner):
    checks = [
        "expect(CALL).toBe('fine');",
        "expect({ a: [CALL] }).toEqual({ a: ['fine'] });",
        "await expect(Promise.resolve(CALL)).resolves.toBe('fine');",
        "assert.strictEqual(CALL, 'fine');",
    ]
    header = "const assert = require('node:assert');\nconst { first, second } = require('./shop.cjs');\n"
    if runner == "vitest":
        header = "import { assert, expect, test } from 'vitest';\nimport { first, second } from './shop.cjs';\n"
    elif runner == "playwright":
        header += "const { expect, test } = require('@playwright/test');\n"
    tests = (twice(f"test('n{n}', async () => {{\n  BODY\n}});\n", check, "\n  ") for n, check in enumerate(checks))
    repo = node_project(tmp_path / "shop", {"shop.cjs": javascript(way), "shop.test.js": header + "".join(tests)})
    verb, reporting = {
        "jest": ([], ["--reporters=jest-junit"]),
        "vitest": (["run"], ["--reporter=junit", "--outputFile=junit.xml"]),
        "playwright": (["test"], ["--reporter=junit"]),
    }[runner]
    command = [f"node_modules/.bin/{runner}", *verb]
    report = report_of(repo, ["PLAYWRIGHT_JUNIT_OUTPUT_NAME=junit.xml", *command, *reporting], "junit.xml")
    assert_matches(repo, command, way, {runner: report}, len(checks))


def test_go(tmp_path, way):
    libraries = Path("/usr/share/gocode/src")
    require((libraries / "github.com/stretchr/testify").is_dir(), "Debian's testify")
    shop = f"""
        package shop

        import ("os"; "strings")

        func answer(name string) string {{
            text, _ := os.ReadFile({json.dumps(str(way))})
            words := strings.Fields(string(text))
            if words[0] == "raise" {{ panic(words[1]) }}
            if words[0] == name {{ return words[1] }}
            return "fine"
        }}
        func first() string {{ return answer("first") }}
        func second() string {{ return answer("second") }}
    """
    checks = [
        'if CALL != "fine" { t.Errorf("%s is wrong", CALL) }',
        't.Run("part", func(t *testing.T) { if CALL != "fine" { t.Fatal(CALL) } })',
        'assert.Equal(t, "fine", CALL)',
        'require.Contains(t, CALL, "fine")',
    ]
    source = 'package shop\nimport "testing"\n'
    source += "".join(f'import "github.com/stretchr/testify/{name}"\n' for name in ("assert", "require"))
    for n, check in enumerate(checks):
        source += twice(f'func TestN{n}(t *testing.T) {{\nt.Log("begins")\nBODY\n}}\n', check, "\n")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/vendor").symlink_to(libraries)
    module = "module example.com/shop\n\ngo 1.13\n"  # the last whose vendor folder needs no list of modules
    repo = make_project(tmp_path / "shop", {"go.mod": module, "shop.go": shop, "shop_test.go": source})
    variables = ["GOFLAGS=-mod=vendor", "GOPROXY=off", f"GOCACHE={tmp_path / 'cache'}", "CGO_ENABLED=0"]
    report = report_of(repo, [*variables, program("gotestsum"), "--junitfile=report.xml", "--", "-vet=off", "."])
    assert_matches(repo, [*variables, program("go"), "test", "."], way, {"go": report}, len(checks))


def test_rspec(tmp_path, way):
    shop = f"""
        def answer(name)
          wrong, value = File.read({json.dumps(str(way))}).split
          raise KeyError, value if wrong == 'raise'
          wrong == name ? value : 'fine'
        end
        def first = answer('first')
        def second = answer('second')
        def vet(value) = value == 'fine' || raise(ArgumentError, value)
    """
    checks = [
        "expect(CALL).to eq('fine')",
        "expect([CALL]).to contain_exactly('fine')",
        "expect(CALL).to eq(\n'fine'\n)",
        "double.tap { |it| allow(it).to receive(:a).with('fine') }.a(CALL)",
        "aggregate_failures do\nexpect(CALL).to eq('fine')\nexpect(CALL).to include('f')\nend",
        "vet(CALL)",
    ]
    examples = (twice(f"it 'n{n}' do\nBODY\nend\n", check, "\n") for n, check in enumerate(checks))
    source = f"require 'shop'\nRSpec.describe 'Shop' do\n{''.join(examples)}end\n"
    repo = make_project(tmp_path / "shop", {"lib/shop.rb": shop, "spec/shop_spec.rb": source})
    report = report_of(repo, [program("rspec"), "--format", "RspecJunitFormatter", "--out", "report.xml"])
    assert_matches(repo, [program("rspec")], way, {"rspec": report}, len(checks))


def java(way, annotation, checks):
    checks = [
        *checks,
        'org.assertj.core.api.Assertions.assertThat(CALL).isEqualTo("fine");',
        'org.hamcrest.MatcherAssert.assertThat(CALL, org.hamcrest.CoreMatchers.is("fine"));',
    ]
    tests = (
        twice(f"@{annotation} public void n{n}() throws Exception {{\nBODY\n}}\n", x, "\n")
        for n, x in enumerate(checks)
    )
    return {
        "src/test/java/shop/ShopTest.java": f"package shop;\npublic class ShopTest extends Shop {{\n{''.join(tests)}}}",
        "src/test/java/shop/Shop.java": f"""
            package shop;
            import java.nio.file.*;
            public class Shop {{
                static String answer(String name) throws Exception {{
                    String[] words = new String(Files.readAllBytes(Paths.get({json.dumps(str(way))}))).split(" ");
                    if (words[0].equals("raise")) throw new IllegalStateException(words[1]);
                    return words[0].equals(name) ? words[1] : "fine";
                }}
                static String first() throws Exception {{ return answer("first"); }}
                static String second() throws Exception {{ return answer("second"); }}
            }}
        """,
    }


def test_maven_with_junit_5(tmp_path, way):
    checks = [
        'org.junit.jupiter.api.Assertions.assertEquals("fine", CALL);',
        'org.junit.jupiter.api.Assertions.assertTrue(CALL.equals("fine"));',
    ]
    libraries = [
        ("org.junit.jupiter", "junit-jupiter-engine"),
        ("org.assertj", "assertj-core"),
        ("org.hamcrest", "hamcrest"),
    ]
    files = java(way, "org.junit.jupiter.api.Test", checks) | {"pom.xml": pom(libraries, "")}
    repo = make_project(tmp_path / "shop", files)
    report = report_of(repo, maven("test"), "target/surefire-reports/*.xml")
    assert_matches(repo, maven("test"), way, {"maven": report}, len(checks) + 2)


def test_gradle_with_junit_4(tmp_path, way):
    artifact("org/assertj")
    checks = ['org.junit.Assert.assertEquals("fine", CALL);', 'org.junit.Assert.assertTrue(CALL.equals("fine"));']
    jars = ", ".join(f"'/usr/share/java/{name}.jar'" for name in ("junit4", "hamcrest", "assertj-core"))
    build = f"apply plugin: 'java'\ndependencies {{ testCompile files({jars}) }}\n"
    repo = make_project(tmp_path / "shop", java(way, "org.junit.Test", checks) | {"build.gradle": build})
    command = (QUICK, f"GRADLE_USER_HOME={tmp_path / 'home'}", program("gradle"), "--offline", "--no-daemon", "test")
    report = report_of(repo, command, "build/test-results/test/*.xml")
    assert_matches(repo, command, way, {"gradle": report}, len(checks) + 2)
