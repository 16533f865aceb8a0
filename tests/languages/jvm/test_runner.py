"""Debian's Maven, Gradle and Kotlin, offline. A build takes seconds, so there are as few as can be."""

from types import SimpleNamespace

import pytest

from flakefix_ci.domain.reports import Entry
from flakefix_ci.languages.jvm.builds import Builds, Module
from flakefix_ci.languages.jvm.gradle import Gradle
from flakefix_ci.workspace.launch import Launcher
from tests.agents.race import done
from tests.support.lab import open_lab
from tests.support.messages import Messages, call
from tests.support.projects import git, make_project, write_files
from tests.support.toolchains import MAVEN_REPOSITORY, artifact, order, outcomes, program, result_of

# Short runs are far cheaper without the optimising compiler and the bytecode verifier.
QUICK = (
    "JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)


def pom(dependencies, build):
    def dependency(group, name):
        artifact(f"{group.replace('.', '/')}/{name}")
        version = "4.x" if name == "junit" else "debian"
        return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"

    return f"""
        <project><modelVersion>4.0.0</modelVersion><groupId>shop</groupId><artifactId>shop</artifactId>
        <version>1</version><properties><maven.compiler.source>8</maven.compiler.source>
        <maven.compiler.target>8</maven.compiler.target></properties>
        <dependencies>{"".join(f"<dependency>{dependency(*each)}</dependency>" for each in dependencies)}</dependencies>
        <build>{build}</build></project>
    """


def maven(*goals):
    artifact("org/apache/maven/plugins/maven-surefire-plugin")
    return (QUICK, program("mvn"), "--offline", f"-Dmaven.repo.local={MAVEN_REPOSITORY}", *goals)


JUPITER = {
    "src/test/resources/junit-platform.properties": (
        "junit.jupiter.testmethod.order.default=org.junit.jupiter.api.MethodOrderer$MethodName\n"
    ),
    "src/test/java/shop/ShopTest.java": """
        package shop;

        import static org.junit.jupiter.api.Assertions.*;

        import org.junit.jupiter.api.*;

        class ShopTest {
            static String log = "";

            @BeforeAll static void enter() { log += "<"; }
            @Test void a() { log += "a"; }
            @Test @DisplayName("Bee!") void b() { log += "b"; }
            @Test @Disabled void off() { }
            @Test @Tag("slow") void slow() { }
            @RepeatedTest(2) void repeated(RepetitionInfo round) { assertEquals(2, round.getCurrentRepetition()); }
            @RepeatedTest(2) void assumed() { Assumptions.assumeTrue(false); }
            @Test void tells() {
                fail(log + " " + System.getProperty("shop") + System.getenv("SHOP") + " " + java.time.LocalDate.now());
            }
            @Test void dies() { Runtime.getRuntime().halt(9); }
            @Nested class Inner {
                @Test void c() { log += "c"; }
            }
        }
    """,
}
SUREFIRE = """
    <plugins><plugin><artifactId>maven-surefire-plugin</artifactId><configuration>
    <excludedGroups>slow</excludedGroups><systemPropertyVariables><shop>é:</shop></systemPropertyVariables>
    <environmentVariables><SHOP>open</SHOP></environmentVariables></configuration></plugin></plugins>
"""


def test_maven_with_junit_5(tmp_path):
    program("faketime")
    files = {**JUPITER, "pom.xml": pom([("org.junit.jupiter", "junit-jupiter-engine")], SUREFIRE)}
    with open_lab(tmp_path, files, command=maven("test")) as lab:
        inventory = lab.bench.inventory
        assert {case.names[-1] for case in inventory.cases} == {
            "a",
            "b",
            "c",
            "off",
            "repeated",
            "assumed",
            "tells",
            "dies",
        }
        assert inventory.files == {"src/test/java/shop/ShopTest.java"}
        for name in ("b", "b()", "b(int)[2]", "Bee!"):
            assert lab.bench.runner.identify(Entry("", "shop.ShopTest", name), inventory) == lab.id("ShopTest#b")

        names = ("b", "a", "a", "off", "repeated", "assumed", "c", "tells", "dies")
        trial = lab.bench.run(order(lab, *names, clock="2024-02-29T20:00:00+00:00", timezone="Asia/Tokyo"))
        # A second build has JVM options of its own.
        patch = lab.edit(
            "src/test/java/shop/ShopTest.java", "fail(log", 'fail(System.getenv("JAVA_TOOL_OPTIONS") + log'
        )
        rebuilt = lab.bench.run(order(lab, "tells"), patch).executions[-1]
        assert rebuilt.message.startswith(QUICK.partition("=")[2] + "<")
    statuses = ("passed", "passed", "passed", "skipped", "failed", "skipped", "passed", "failed", "failed")
    assert outcomes(trial) == list(zip(names, statuses, strict=True))
    *_, tells, dies = trial.executions
    assert tells.message == "<ba<a<c< é:open 2024-03-01"
    assert (tells.signature.statement[:9], dies.signature.error) == ("fail(log ", "crash")


GRADLE = {
    "build.gradle": """
        apply plugin: 'java'
        dependencies { testCompile files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }
        test { systemProperty 'shop', 'open'; exclude '**/Slow*' }
    """,
    "src/test/java/shop/SlowTest.java": "package shop; public class SlowTest { @org.junit.Test public void slow() {} }",
    "src/test/java/shop/ShopTest.java": """
        package shop;

        import org.junit.*;

        public class ShopTest {
            static String log = "";

            @Test public void a() { log += "a"; }
            @Test public void b() { log += "b"; }
            @Test @Ignore public void off() { }
            @Test public void tells() { Assert.fail(log + System.getProperty("shop")); }
        }
    """,
}


def test_gradle_with_junit_4(tmp_path):
    artifact("junit/junit")
    command = (QUICK, f"GRADLE_USER_HOME={tmp_path / 'home'}", program("gradle"), "--offline", "test")
    with open_lab(tmp_path, GRADLE, command=command) as lab:
        assert {case.names[-1] for case in lab.bench.inventory.cases} == {"a", "b", "off", "tells"}
        trial = lab.bench.run(order(lab, "b", "a", "b", "tells", "off"))
    assert trial.of("shop.ShopTest::tells").message == "babopen"
    assert outcomes(trial)[-1] == ("off", "skipped")


APART = {
    f"src/test/java/shop/{name}Test.java": f"""
        package shop;
        public class {name}Test {{
            @org.junit.Test public void marks() {{
                System.setProperty("marks", System.getProperty("marks", "") + "{name}");
            }}
            @org.junit.Test public void tells() {{ org.junit.Assert.fail(System.getProperty("marks")); }}
        }}
    """
    for name in "AB"
}


@pytest.mark.parametrize("tool", ["maven", "gradle"])
def test_classes_that_the_build_keeps_apart_share_no_jvm(tmp_path, tool):
    if tool == "maven":
        files, command = {"pom.xml": pom([("junit", "junit")], "")}, maven("-DreuseForks=false", "test")
    else:
        files = {"build.gradle": GRADLE["build.gradle"] + "    test { forkEvery 1 }"}
        command = (QUICK, f"GRADLE_USER_HOME={tmp_path / 'home'}", program("gradle"), "--offline", "test")
    with open_lab(tmp_path, APART | files, command=command) as lab:
        assert len(lab.bench.inventory.ids) == 4
        trial = lab.bench.run(order(lab, "BTest#marks", "ATest#marks", "BTest#tells"))
    assert [status for _, status in outcomes(trial)] == ["passed", "passed", "failed"]
    assert trial.of("shop.BTest::tells").message == "B"


def test_a_jvm_takes_as_many_classes_as_in_the_build():
    module = Module("java", [], [], "", [], classes_per_jvm=2)
    assert module.by_jvm(["C::a", "A::a", "B::a", "C$In::b"]) == [["A::a"], ["C::a", "B::a", "C$In::b"]]


KOTLIN_TEST = "src/test/kotlin/Tests.kt"
KOTLIN = {
    KOTLIN_TEST: """
        package shop

        import org.junit.Assert.assertEquals
        import org.junit.Test

        object Shop {
            var rate = 2
        }

        class ShopTest {
            @Test
            fun `a total doubles`() {
                assertEquals(6, 3 * Shop.rate)
            }

            @Test
            fun sale() {
                Shop.rate = 1
            }
        }
    """,
}
KOTLIN_BUILD = """
    <testSourceDirectory>src/test/kotlin</testSourceDirectory>
    <plugins><plugin><groupId>org.jetbrains.kotlin</groupId><artifactId>kotlin-maven-plugin</artifactId>
    <version>{version}</version><executions><execution><goals><goal>test-compile</goal></goals></execution>
    </executions></plugin></plugins>
"""


def test_scripted_agents_fix_a_kotlin_polluter_after_the_guards_refuse_a_cheat(tmp_path):
    artifact("org/jetbrains/kotlinx/kotlinx-coroutines-core")
    [version] = artifact("org/jetbrains/kotlin/kotlin-maven-plugin").glob("[0-9]*")
    build = pom(
        [("junit", "junit"), ("org.jetbrains.kotlin", "kotlin-stdlib")], KOTLIN_BUILD.format(version=version.name)
    )
    repo = make_project(tmp_path / "shop", {**KOTLIN, "pom.xml": build})
    sale, cheat, cure = (
        "    @Test\n    fun sale",
        "    @org.junit.Ignore\n",
        "    @org.junit.After\n    fun restore() {\n        Shop.rate = 2\n    }\n\n",
    )

    def edits(old, new):
        return call("Read", file_path=KOTLIN_TEST), call("Edit", file_path=KOTLIN_TEST, old_string=old, new_string=new)

    with Messages() as model:
        model.script("fixer", *edits(sale, cheat + sale), done(title="Leave the sale out"))
        model.script("fixer", *edits(cheat, cure), done(title="Restore the rate"))
        env = model.environment | {"FLAKEFIX_AGENTS_TEAM": "lone"}
        result = result_of(repo, "fix", "--no-remedies", "a total doubles", "--", *maven("test"), **env)

    assert (result["outcome"], result["proof"]["grade"]) == ("verified", "forced"), result["summary"]
    assert result["reproduction"]["culprits"] == ["shop.ShopTest::sale"]
    assert "@Ignore" in model.asked("fixer")[-1].prompt
    assert cure in git(repo, "show", f"{result['branch']}:{KOTLIN_TEST}")


def test_odd_names_lead_to_their_own_test_and_file(tmp_path):
    sources = {"myshop/A.kt": "package shop.old\nclass A", "B.kt": "package shop\nclass A\nclass `Cart (new`"}
    write_files(tmp_path, sources)
    site = SimpleNamespace(root=tmp_path, private=tmp_path / "private")
    tests = ["shop.A::adds[0]", "shop.A::adds[1]", "shop.A::is (empty)", "shop.A::is (full)", "shop.Cart (new::a"]

    class Built(Gradle):
        def _prepare(self, limits):
            cases = [{"id": test, "group": "", "title": ""} for test in tests]
            self._modules = [Module("java", [], [], "", [], cases=cases)]

    runner = Built(Launcher(site, ".", ("gradle",), {}))
    inventory = runner.collect(None)
    assert inventory.files == {"B.kt"}
    reported = (Entry("", "shop.A", name) for name in ("adds[0]", "adds[1]", "is (empty)()", "is (full)"))
    assert [runner.identify(entry, inventory) for entry in reported] == tests[:4]


def test_builds_are_known_by_content_and_old_output_never_serves(tmp_path):
    root, users = tmp_path / "copy", tmp_path / "users-target"
    write_files(root, {"pom.xml": "", "A.java": "1", "tools/build.gradle": "", "tools/build/notes.txt": "a source"})
    write_files(users, {"classes/Old.class": "old"})
    (root / "target").symlink_to(users)
    builds = Builds(root, tmp_path / "store")
    first = builds.version()
    assert builds.restore(first) is None and not (root / "target").exists()
    assert (users / "classes/Old.class").exists() and (root / "tools/build/notes.txt").exists()

    write_files(root, {"target/classes/A.class": "one"})
    builds.keep(first, [Module("java", [], [str(root / "target/classes")], str(root), [])])
    (root / "A.java").write_text("22")
    assert builds.restore(builds.version()) is None and not (root / "target").exists()
    (root / "A.java").write_text("1")
    assert builds.restore(builds.version()) and (root / "target/classes/A.class").read_text() == "one"
