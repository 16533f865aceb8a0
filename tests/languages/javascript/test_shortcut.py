"""Search trials that start the runner without its package manager."""

import json
import shlex

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.languages.javascript.node.shortcut import only_starts
from tests.support.conditions import under
from tests.support.node import bench_of, node_project

TELLS = """
    it('tells', () => {
      const { SHOP, TZ, npm_lifecycle_event: event } = process.env;
      const parent = require('node:fs').readFileSync(`/proc/${process.ppid}/cmdline`, 'utf8');
      throw new Error([SHOP, TZ, event, process.argv.slice(2), /npm|mocha/.test(parent)].join(' '));
    });
"""


def test_the_runner_starts_as_npm_started_it(tmp_path):
    repo = node_project(tmp_path / "shop", {"test/a.js": TELLS}, scripts={"test": "SHOP=open TZ=UTC mocha --exit"})
    with bench_of(repo, "npm", "test") as bench:
        alone = Condition(order=bench.inventory.ids)

        def told(condition=alone, fresh=False, **options):
            return bench.run(condition, fresh=fresh, **options).of(alone.order[0]).message.removeprefix("Error: ")

        assert told() == "open UTC test --exit true"
        assert told() == "open UTC test --exit false"
        assert told(fresh=True) == "open UTC test --exit true"
        assert told(under(order=alone.order, timezone="Asia/Tokyo")) == "open UTC test --exit true"
        before = bench.read("package.json")
        patch = Patch((Edit("package.json", before, before.replace(b"open", b"shut")),))
        assert told(patch=patch) == "shut UTC test --exit true"


@pytest.mark.parametrize(
    ("command", "scripts", "expected"),
    [
        ("npx jest --ci", {}, True),
        ("pnpm exec jest", {}, True),
        ("npm test", {"test": "npm run unit", "unit": "cross-env A=1 jest"}, True),
        ("jest", {}, False),
        ("yarn test", {"test": "jest"}, False),
        ("npm test", {"test": "jest", "pretest": "node seed.js"}, False),
        ("npm test", {"test": "jest", "posttest": "node clean.js"}, False),
        ("npm test", {"test": "node seed.js && jest"}, False),
        ("npm test", {"test": "jest || true"}, False),
        ("npm test", {"test": "PORT=$RANDOM jest"}, False),
        ("npm test", {"test": "dotenv -- jest"}, False),
        ("npm test", {"test": "npm test"}, False),
    ],
)
def test_a_command_that_does_more_always_runs(tmp_path, command, scripts, expected):
    (tmp_path / "package.json").write_text(json.dumps({"scripts": scripts}))
    assert only_starts("jest", shlex.split(command), tmp_path) == expected
