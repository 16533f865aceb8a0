"""Java and Kotlin, with JUnit 4 or the JUnit Platform, built by Gradle or Maven."""

from flakefix_ci.languages.common.language import Language, Toolchain

LANGUAGE = Language(
    name="the JVM",
    toolchains=(
        Toolchain(
            name="gradle",
            adapter=f"{__name__}.gradle:Gradle",
            programs=("gradle", "gradlew"),
            runs_tests=r"gradlew? (.* )?\S*(test|check|build)( |$)",
            markers=("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts", "gradlew"),
            tests=r"(^|/)src/test/",
            command="gradle test",
            wrapper="gradlew",
            image="gradle:jdk21",
            report="**/build/test-results/**/TEST-*.xml",
        ),
        Toolchain(
            name="maven",
            adapter=f"{__name__}.maven:Maven",
            programs=("mvn", "mvnw"),
            runs_tests=r"mvnw? (?!.*skipTests)(.* )?(test|verify|package|install)( |$)",
            markers=("pom.xml", "mvnw"),
            tests=r"(^|/)src/test/",
            command="mvn --batch-mode test",
            wrapper="mvnw",
            image="maven:3",
            report="**/target/surefire-reports/TEST-*.xml",
        ),
    ),
    editor=f"{__name__}.edits:JvmEditor",
    instrumenter=f"{__name__}.hooks:JvmHooks",
    rules={".java": f"{__name__}.dialect:JAVA_RULES", ".kt": f"{__name__}.dialect:KOTLIN_RULES"},
)
