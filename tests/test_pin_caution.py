"""A pin that covers an error from product code says where the error came from."""

from types import SimpleNamespace

import pytest

from flakefix_ci.domain.trials import Condition
from flakefix_ci.guards import Allowlist
from flakefix_ci.repair.examiner import Examiner


@pytest.mark.parametrize(("raised_in", "named"), [("bill.py", True), ("test_bill.py", False), ("", False)])
def test_only_product_code_is_named(raised_in, named):
    allowlist = Allowlist()
    found = SimpleNamespace(
        failing=Condition(order=("test_due",), clock="2026-01-31T09:00:00+00:00"),
        failure=SimpleNamespace(message="ValueError", raised_in=raised_in),
    )
    examiner = SimpleNamespace(job=SimpleNamespace(allowlist=allowlist), reproduction=found)
    [caution] = Examiner._pin_caution(examiner, ("clock",))
    assert (f"raised in {raised_in}" in caution) == named
