"""A remedy is formatted as the project formats its files."""

import shutil

import pytest

from flakefix_ci.repair.formatting import Formatting
from tests.support.lab import open_lab
from tests.support.tools import require

TIDY = "package oven\n\ntype Oven struct {\n\theat int\n}\n"


@pytest.mark.parametrize(
    ("extra", "aligned"), [("", True), ("var  x = 1\n", False)], ids=["formatted", "not formatted"]
)
def test_a_formatter_runs_only_on_a_file_that_it_had_left_alone(tmp_path, extra, aligned):
    require(shutil.which("gofmt"), "gofmt")
    with open_lab(tmp_path, {"an oven.go": TIDY + extra}) as lab:
        patch = lab.edit("an oven.go", "\theat int\n", "\theat int\n\tlit bool\n")
        formatted = Formatting(lab.bench).apply(patch, lambda _: [("no-such-formatter",), ("gofmt", "-w")])
    field = "\tlit  bool\n" if aligned else "\tlit bool\n"
    assert formatted.edits[0].after.decode() == TIDY.replace("int\n", f"int\n{field}") + extra
