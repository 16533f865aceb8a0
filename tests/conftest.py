import os

import pytest

from flakefix_ci.secrets import known


@pytest.fixture(autouse=True)
def _no_secrets_of_earlier_tests(monkeypatch):
    monkeypatch.setattr(known, "learnt", known.Learnt())


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return min(os.cpu_count() + 1, 8)  # one to spare, since tests often wait for the processes that they start


def pytest_collection_modifyitems(items):
    # The longest tests go first, so that no worker is left with one at the end.
    items.sort(key=lambda item: not item.nodeid.startswith("tests/languages/javascript/"))
