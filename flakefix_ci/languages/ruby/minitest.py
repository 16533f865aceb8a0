"""Minitest, also behind Rake and `rails test`."""

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.languages.ruby.adapter import RubyRunner


class Minitest(RubyRunner):
    name = "Minitest"

    def variables(self, condition: Condition, usual: dict[str, str]) -> dict[str, str]:
        # Rails would start workers, each with a database of its own.
        return {"RUBYOPT": f"-rflakefix_minitest {usual['RUBYOPT']}", "PARALLEL_WORKERS": "1"}

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        found = self._described.get(f"{entry.classname}#{entry.name}", [])
        return found[0] if len(found) == 1 else None
