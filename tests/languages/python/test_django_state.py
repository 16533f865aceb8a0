"""What a Django project leaks through its framework is named, and mended with the framework's own tools."""

import pytest

from flakefix_ci.repair.examiner import Examiner
from flakefix_ci.repair.mechanical import try_remedies
from flakefix_ci.repair.reproduction import reproduce
from tests.support.lab import open_lab
from tests.support.tools import environment_with

FILES = {
    "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = config\n",
    "config.py": """
        SECRET_KEY = "none"
        INSTALLED_APPS = ["library"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    """,
    "library/__init__.py": "",
    "library/models.py": """
        from django.core.cache import cache
        from django.db import models


        class Book(models.Model):
            id = models.AutoField(primary_key=True)


        def stock():
            return cache.get_or_set("stock", Book.objects.count)


        def shelved():
            return Book.objects.count()
    """,
}
CACHE = """
    from django.test import TestCase

    from library.models import Book, stock


    class Stock(TestCase):
        def test_victim(self):
            self.assertEqual(stock(), 0)

        def test_with_a_book(self):
            Book.objects.create()
            self.assertGreaterEqual(stock(), 0)
"""
ROWS = """
    import pytest

    from library.models import Book, shelved


    def test_victim(db):
        assert shelved() == 0


    @pytest.fixture(scope="module")
    def atlas(django_db_setup, django_db_blocker):
        with django_db_blocker.unblock():
            return Book.objects.create()


    def test_atlas(atlas, db):
        assert shelved() == 1
"""


@pytest.mark.parametrize(
    ("tests", "label", "cure"),
    [
        (CACHE, "Django's cache", "        self.addCleanup(cache.clear)\n"),
        (ROWS, "rows in the table library_book", "@pytest.fixture\ndef atlas(db):\n    return Book.objects.create()\n"),
    ],
    ids=["cache", "rows"],
)
def test_it_is_named_and_mended(tmp_path, tests, label, cure):
    command = (str(environment_with("django", "pytest-django")), "-m", "pytest")
    with open_lab(tmp_path, FILES | {"test_library.py": tests}, command=command) as lab:
        job = lab.job("test_victim")
        result = reproduce(job)
        assert [leak.label for leak in result.diagnosis.leaks] == [label]
        attempt = try_remedies(job, result.diagnosis, Examiner(job, result))[-1]
    assert attempt.proof, attempt.objections
    assert cure in attempt.patch.edits[0].after.decode()
