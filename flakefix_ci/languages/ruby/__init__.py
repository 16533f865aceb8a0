"""Ruby, with RSpec and Minitest."""

from collections.abc import Sequence
from pathlib import Path

from flakefix_ci.languages.common.language import Language, Toolchain


class _RSpec(Toolchain):
    def reporting(self, command: str, has_report: bool) -> str:
        """Rake would take the options for its own."""
        direct = has_report or "rspec" in command
        return super().reporting(command, has_report) if direct else f'SPEC_OPTS="{self.flags}" {command}'

    def local_command(self, folder: Path) -> Sequence[str]:
        if (folder / "Gemfile").exists() and (folder / "spec").exists():
            return super().local_command(folder)
        return ("rspec",) if (folder / ".rspec").exists() else ()


class _Minitest(Toolchain):
    def usual_command(self, folder: Path) -> str:
        return "bin/rails test" if (folder / "bin/rails").exists() else self.command

    def local_command(self, folder: Path) -> Sequence[str]:
        return super().local_command(folder) if any(folder.glob("test/**/*.rb")) else ()


def _behind_rake(command: Sequence[str], folder: Path) -> Sequence[str]:
    """By custom, Rake's default task runs the tests."""
    if command and Path(command[-1]).name == "rake":
        return [*command, "spec" if (folder / "spec").is_dir() else "test"]
    return command


LANGUAGE = Language(
    name="Ruby",
    toolchains=(
        _RSpec(
            name="rspec",
            adapter=f"{__name__}.rspec:RSpec",
            programs=("rspec",),
            phrase=r"(rake|rails) spec(:\S+)?",
            markers=("Gemfile", ".rspec"),
            tests=r"_spec\.rb$",
            command="bundle exec rspec",
            image="ruby:3",
            install="bundle install",
            flags="--format progress --format RspecJunitFormatter --out junit.xml",
            needs="Add rspec_junit_formatter to the Gemfile.",
        ),
        _Minitest(
            name="minitest",
            adapter=f"{__name__}.minitest:Minitest",
            programs=("minitest",),
            phrase=r"(rake|rails) (db:\S+ )*test(:\S+)?|rails t|ruby .*(_test|test_\w+)\.rb",
            markers=("Gemfile",),
            tests=r"(^|/)test/(.*_test|(.*/)?test_(?!helper)[^/]*)\.rb$",
            command="bundle exec rake test",
            image="ruby:3",
            install="bundle install",
            report="test/reports/TEST-*.xml",
            variables={"MINITEST_REPORTER": "JUnitReporter"},
            needs="Add minitest-reporters to the Gemfile, and call Minitest::Reporters.use! in test_helper.rb.",
        ),
    ),
    unwrap=_behind_rake,
    editor=f"{__name__}.edits:RubyEditor",
    instrumenter=f"{__name__}.hooks:RubyHooks",
    rules={".rb": f"{__name__}.dialect:RULES"},
)
