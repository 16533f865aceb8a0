"""unittest's own runner and Django's, in environments that have no pytest."""

import sys
from urllib.parse import urlsplit

import psycopg
import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.trials import Watch
from tests.support.lab import open_lab
from tests.support.postgres import postgres
from tests.support.projects import git, make_project
from tests.support.toolchains import order, result_of, shell
from tests.support.tools import environment_with

DJANGO = ("django==5.2.*", "psycopg[binary]")
SHOP = {
    "shop.py": "RATES = {'tax': 2}\n\n\ndef total(price):\n    return price * RATES['tax']\n",
    "tests/test_a_total.py": """
        import unittest

        import shop


        class Total(unittest.TestCase):
            def test_doubles(self):
                self.assertEqual(shop.total(3), 6)
    """,
    "tests/test_b_sale.py": """
        import unittest

        import shop


        class Sale(unittest.TestCase):
            def test_free_of_tax(self):
                shop.RATES["tax"] = 1
                self.assertEqual(shop.total(3), 3)
    """,
}
SITE = {
    "manage.py": """
        import os
        import sys

        from django.core.management import execute_from_command_line

        os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
        execute_from_command_line(sys.argv)
    """,
    "settings.py": """
        INSTALLED_APPS = ["store"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}
    """,
    "store/__init__.py": "",
    "store/models.py": """
        from django.db import models

        LIMITS = {"items": 5}


        class Item(models.Model):
            id = models.AutoField(primary_key=True)


        def room():
            return LIMITS["items"] - Item.objects.count()
    """,
    "store/tests.py": """
        from django.test import TestCase, TransactionTestCase

        from store import models


        class Room(TestCase):
            @classmethod
            def setUpTestData(cls):
                models.Item.objects.create()

            def test_left(self):
                self.assertEqual(models.room(), 4)

            def test_small_shelf(self):
                models.LIMITS["items"] = 1
                self.assertEqual(models.room(), 0)


        class Commits(TransactionTestCase):
            def test_flushes(self):
                self.assertEqual(models.Item.objects.count(), 0)
    """,
}


def statuses(trial):
    return [(each.test.rpartition(".")[2], each.status) for each in trial.executions]


def test_unittest_gets_a_verified_fix_under_its_own_ids(tmp_path):
    repo = make_project(tmp_path / "shop", SHOP)
    command = [environment_with(*DJANGO), "-m", "unittest", "discover", "-s", "tests"]
    result = result_of(repo, "fix", "Total.test_doubles", "--no-agents", "--", *command)
    assert (result["outcome"], result["draft"], result["proof"]["grade"]) == ("verified", False, "forced"), result
    assert result["test"] == "test_a_total.Total.test_doubles"
    assert result["reproduction"]["culprits"] == ["test_b_sale.Sale.test_free_of_tax"]
    assert git(repo, "diff", "--name-only", "main", result["branch"]) == "tests/test_b_sale.py"
    assert "FAIL: test_doubles" in shell(repo, result["reproduction"]["replay"]).stderr
    assert "flakefix" not in result["reproduction"]["replay"].split()


def test_classes_and_modules_are_set_up_as_in_a_plain_run(tmp_path):
    source = """
        import unittest

        LOG = []

        def setUpModule():
            LOG.append("module")

        class A(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                LOG.append("up")
                cls.addClassCleanup(LOG.append, "down")

            def test_fresh(self):
                self.assertFalse(hasattr(self, "seen"))
                self.seen = True

            def test_parts(self):
                for number in (1, 2):
                    with self.subTest(number=number):
                        self.assertEqual(number, 1)

            @unittest.skip("later")
            def test_skipped(self):
                pass

        class B(unittest.TestCase):
            def test_log(self):
                self.assertEqual(LOG, ["module", "up", "down"])

        class Broken(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                raise OSError("no disk")

            def test_one(self):
                pass

            def test_two(self):
                pass
    """
    files = {"test_it.py": source, "test_unloadable.py": "import missing_module"}
    with open_lab(tmp_path, files, command=(sys.executable, "-m", "unittest", "--failfast")) as lab:
        assert "missing_module" in lab.bench.inventory.errors[0]
        names = ("test_parts", "test_fresh", "test_fresh", "test_skipped", "test_log", "test_two", "test_one")
        expected = ["failed", "passed", "passed", "skipped", "passed", "failed", "failed"]
        for fresh in (True, False):
            trial = lab.bench.run(order(lab, *names), fresh=fresh)
            assert (statuses(trial), trial.forked) == (list(zip(names, expected, strict=True)), not fresh)
        assert trial.executions[0].signature.statement == "self.assertEqual(number, 1)"
        assert trial.executions[-1].message == "OSError: no disk"
        entry = Entry("any", "test_it.A", "test_parts (number=2)")
        assert lab.bench.runner.identify(entry, lab.bench.inventory) == "test_it.A.test_parts"


def test_djangos_runner_gets_a_verified_fix(tmp_path):
    repo = make_project(tmp_path / "site", SITE)
    command = [environment_with(*DJANGO), "manage.py", "test", "--parallel", "2", "--shuffle"]
    result = result_of(repo, "fix", "store.tests.Room.test_left", "--no-agents", "--", *command)
    assert (result["outcome"], result["proof"]["grade"]) == ("verified", "forced"), result
    assert result["reproduction"]["replay"].endswith(
        "manage.py test store.tests.Room.test_small_shelf store.tests.Room.test_left"
    )
    assert git(repo, "status", "--porcelain") == ""


def test_each_fork_gets_the_test_databases_file_as_it_was_made(tmp_path):
    source = """
        import unittest

        from store.models import Item

        class Rows(unittest.TestCase):
            databases = {"default"}

            def test_first_row(self):
                self.assertEqual(Item.objects.create().id, 1)
    """
    files = SITE | {"store/tests.py": source}
    files["settings.py"] = SITE["settings.py"].replace('"db"', '"db", "TEST": {"NAME": "test.db"}')
    with open_lab(tmp_path, files, command=(str(environment_with(*DJANGO)), "manage.py", "test")) as lab:
        test = lab.id("test_first_row")
        trials = [lab.bench.run(Condition((test,) * times), fresh=False) for times in (1, 2, 1)]
    assert [(each.forked, each.passed(test)) for each in trials] == [(True, True), (True, False), (True, True)]


def test_a_test_database_is_remade_after_a_crash_but_the_users_own_is_never_dropped(tmp_path):
    with postgres() as url, psycopg.connect(url, autocommit=True) as admin:
        parts = urlsplit(url)
        name = parts.path[1:]
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "HOST": parts.hostname}
        database |= {"PORT": parts.port, "USER": parts.username, "PASSWORD": parts.password}
        files = SITE | {
            "settings.py": f"INSTALLED_APPS = ['store']\nDATABASES = {{'default': {database}}}\n",
            "store/test_crash.py": "import os\nfrom django import test\n\n"
            "class Crash(test.TestCase):\n    def test_exits(self):\n        os._exit(3)\n",
        }
        command = (str(environment_with(*DJANGO)), "manage.py", "test")

        def test_database_exists():
            return bool(admin.execute("SELECT FROM pg_database WHERE datname = %s", [f"test_{name}"]).rowcount)

        admin.execute(f"CREATE DATABASE test_{name}")
        with open_lab(tmp_path / "in-use", files, command=command) as lab, pytest.raises(InfrastructureError) as raised:
            _ = lab.bench.inventory
        assert "already exists" in str(raised.value) and test_database_exists()
        admin.execute(f"DROP DATABASE test_{name}")

        with open_lab(tmp_path, files, command=command) as lab:
            assert lab.bench.run(order(lab, "test_exits")).executions[0].signature.error == "crash"
            trial = lab.bench.run(order(lab, "test_flushes", "test_left"), watch=Watch(uses=True), fresh=False)
        assert statuses(trial) == [("test_left", "passed"), ("test_flushes", "passed")]
        assert trial.uses.services and not trial.uses.lasting_services and not trial.forked
        assert not test_database_exists()
