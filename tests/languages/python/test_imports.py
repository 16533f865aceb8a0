"""Where a patch puts an import."""

import libcst as cst

from flakefix_ci.languages.python.edits.imports import insert


def test_an_import_of_django_joins_the_others_in_order():
    before, after = "from django.conf import settings\n", "from django.test import TestCase\n\nimport shop\n"
    added = "from django.core.cache import cache\n"
    assert (
        insert(cst.parse_module(before + after), cst.parse_statement(added), own=False).code == before + added + after
    )
