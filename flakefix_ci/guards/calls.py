"""What the tests of a trial do to the product."""

from collections.abc import Callable

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Bench
from flakefix_ci.domain.trials import Call, Watch


def calls_under(
    bench: Bench, condition: Condition, is_test: Callable[[str], bool], patch: Patch = UNPATCHED
) -> tuple[Call, ...]:
    """Only pytest's probe records them."""
    if not any(file.endswith(".py") for file in bench.inventory.files):
        return ()
    watch = Watch(state=True, calls=True, test_files=tuple(filter(is_test, bench.files)))
    return bench.run(condition, patch, watch=watch, fresh=False).calls
