"""Patches written as replacements, for the guards' tests."""

from textwrap import dedent

from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.suites import Case
from flakefix_ci.guards import Allowlist, inspect_patch
from tests.support.conditions import CAUSES

FILE = "tests/test_shop.py"


def rewrite(source, *replacements):
    """Apply `old, new, old, new...`, each to its first occurrence. An empty `old` appends."""
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new, 1) if old else source + new
    return source


def patch_of(before, after):
    """The patch between two mappings of paths to text."""

    def content(files, path):
        return dedent(files[path]).encode() if files.get(path) is not None else None

    return Patch(tuple(Edit(path, content(before, path), content(after, path)) for path in after))


def verdicts(before, after, *, kind="victim", extra=()):
    checks = inspect_patch(
        patch_of(before, after),
        allowlist=Allowlist(extra),
        read=lambda path: dedent(before[path]).encode() if path in before else None,
        target=Case(f"{FILE}::test_total", FILE, ("test_total",)),
        nature=kind and CAUSES[kind].nature,
    )
    return {check.name: check for check in checks}


def objections(before, after, **options):
    checks = verdicts(before, after, **options)
    return {name: check.detail for name, check in checks.items() if check.status == "failed"}


SHOP = """\
import copy
import os
import sys
import threading
import time
import unittest
from datetime import datetime
from unittest import mock

import pytest

import shop
from shop import Cart, total
from tests.helpers import LIMIT, same_lines

TOLERANCE = 0.01
ROWS = [(1, 2), (2, 4), (3, 6)]
SHARED = Cart()
opened = False
errors = 0


def check_cart(cart, size):
    assert len(cart) == size


def stocked(cart):
    assert cart.items


@pytest.fixture(scope="module")
def cart():
    return Cart()


@pytest.fixture
def price():
    return 7


def test_discount():
    shop.RATE = 0.5
    os.environ["SHOP"] = "sale"
    assert total([2]) == 1


def test_total(cart, price):
    cart.add(3)
    expected = 3
    result = total(cart)
    assert result == expected
    assert abs(shop.tax(result) - 0.6) < TOLERANCE
    assert shop.unit() == price
    assert shop.weight() < LIMIT
    check_cart(cart, 1)
    stocked(cart)
    same_lines(shop.bill(), "3")


def test_opening():
    assert opened is False
    assert len(SHARED) == 0
    shop.open_up(SHARED)
    assert SHARED.size == 1
    assert errors == 0


@pytest.mark.parametrize("given, doubled", ROWS)
def test_double(given, doubled):
    assert shop.double(given) == doubled


@pytest.mark.parametrize("items, when", [([1], datetime.now()), ([1, 2], None)])
def test_items(items, when):
    assert shop.drain(items, when) == len(items)


def test_tags():
    tags = shop.tags()
    assert tags == ["a", "b"]
    assert shop.route() in [["x", "y"], ["y", "x"]]
    for tag in shop.all_tags():
        assert tag.islower()


def test_refusal():
    with pytest.raises(ValueError, match="empty"):
        shop.pay([])


def test_worker():
    events = []
    worker = shop.Worker(timeout=1)
    worker.click()
    time.sleep(0.1)
    state = worker.state()
    assert state == "done"
    assert not events


def test_export():
    path = "/tmp/shop.csv"
    shop.export(path)
    assert os.path.exists(path)
    assert open("/tmp/shop.csv").read() == "3"


def test_race():
    threads = [threading.Thread(target=shop.sell) for _ in range(8)]
    shop.run_all(threads)
    assert shop.balanced()


def test_server():
    server = shop.serve(8080)
    assert shop.get("localhost", 8080) == "ok"


def test_age():
    now = datetime.now()
    start = time.time()
    age = shop.age(now)
    assert age == 4
    assert time.time() - start < 2


@pytest.mark.skipif(sys.platform == "win32", reason="no fork")
def test_fork():
    assert shop.fork()


class TestTill(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.till = shop.Till()
        cls.expected = 5
        assert cls.till.empty

    def test_sum(self):
        self.assertEqual(self.till.sum(), self.expected)
        self.assertAlmostEqual(self.till.mean(), 2.5, places=3)
        self.assertEqual(self.till.coins(), [1, 1, 2])
"""
HELPERS = """\
LIMIT = 10


def same_lines(text, wanted):
    assert text.splitlines() == wanted.splitlines()
"""
PROJECT = {FILE: SHOP, "tests/helpers.py": HELPERS, "shop.py": "def total(items):\n    return sum(items)\n"}
