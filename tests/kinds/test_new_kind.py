"""The example of docs/architecture.md: a kind that the rest of flakefix has never heard of."""

import re
from pathlib import Path

from flakefix_ci.domain.findings import Failure
from flakefix_ci.kinds import KINDS
from flakefix_ci.lab.search import Search
from tests.support.lab import open_lab

TEST = "import os\ndef test_it():\n    assert int(os.environ.get('COLUMNS', 80)) > 30\n"


def test_the_documented_kind_finds_its_flake(tmp_path):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    example = {}
    exec(re.search(r"```python\n(# kinds/.*?)```", page, re.DOTALL)[1], example)
    with open_lab(tmp_path, {"test_a.py": TEST}) as lab, lab.bench.within(120):
        job = lab.job("test_it")
        found = Search((*KINDS, example["KIND"]), lab.bench, Failure(job.failure.test), job.journal).run().reproduction
    assert (found.kind, found.summary) == ("width", "Fails in a terminal of 20 columns; passes alone.")
    assert found.failing.as_data() == {"order": ("test_a.py::test_it",), "columns": 20}
