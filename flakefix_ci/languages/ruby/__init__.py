"""Ruby, with RSpec."""

from collections.abc import Sequence
from pathlib import Path

from flakefix_ci.languages.common.language import Language, Toolchain


class _RSpec(Toolchain):
    def local_command(self, folder: Path) -> Sequence[str]:
        if (folder / "Gemfile").exists() and (folder / "spec").exists():
            return super().local_command(folder)
        return ("rspec",) if (folder / ".rspec").exists() else ()


LANGUAGE = Language(
    name="Ruby",
    toolchains=(
        _RSpec(
            name="rspec",
            adapter=f"{__name__}.rspec:RSpec",
            programs=("rspec",),
            markers=("Gemfile", ".rspec"),
            tests=r"_spec\.rb$",
            command="bundle exec rspec",
            image="ruby:3",
            install="bundle install",
            flags="--format progress --format RspecJunitFormatter --out junit.xml",
            needs="Add rspec_junit_formatter to the Gemfile.",
        ),
    ),
    editor=f"{__name__}.edits:RubyEditor",
    instrumenter=f"{__name__}.hooks:RubyHooks",
    rules={".rb": f"{__name__}.dialect:RULES"},
)
