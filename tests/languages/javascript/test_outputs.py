"""A workspace whose packages are used through their build output."""

import json
import os
import subprocess

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import Edit, Patch
from tests.support.node import bench_of, node_project

TEST, SOURCE = "price.test.js::tells", "packages/rates/src/index.js"


def package(name, build, **more):
    return json.dumps({"name": name, "main": "dist/index.js", "scripts": {"build": build}, **more})


FILES = {
    ".gitignore": "node_modules\ndist\n",
    "packages/rates/package.json": package("rates", "node --check src/index.js && mkdir -p dist && cp src/* dist"),
    SOURCE: "module.exports = 2;",
    "packages/prices/package.json": package(
        "prices", "mkdir -p dist && node src/bundle.js", dependencies={"rates": "*"}
    ),
    "packages/prices/src/bundle.js": "require('fs').writeFileSync('dist/index.js', `exports.a = ${require('rates')}`);",
    "price.test.js": "test('tells', () => { throw new Error(`${require('rates')} ${require('prices').a}`); });",
}


@pytest.fixture
def repo(tmp_path):
    repo = node_project(tmp_path / "shop", FILES)
    for name in ("rates", "prices"):
        (repo / "node_modules" / name).symlink_to(f"../packages/{name}")
        script = json.loads(FILES[f"packages/{name}/package.json"])["scripts"]["build"]
        subprocess.run(script, shell=True, cwd=repo / "packages" / name, check=True)
    return repo


def told(bench, source=None):
    edits = (Edit(SOURCE, bench.read(SOURCE), source.encode()),) if source else ()
    return bench.run(Condition(order=(TEST,)), Patch(edits)).of(TEST).message


def test_a_patch_reaches_the_output_of_its_package_and_of_those_that_bundle_it(repo):
    with bench_of(repo, "node_modules/.bin/jest") as bench:
        assert told(bench, "module.exports = 3;") == "Error: 3 3"
        assert told(bench) == "Error: 2 2"
        assert "packages/rates is out of date, and its `build` script failed" in told(bench, "module.exports = ;")
    assert (repo / "packages/rates/dist/index.js").read_text() == FILES[SOURCE]


def test_output_that_is_older_than_its_sources_is_not_tested(repo):
    (repo / SOURCE).write_text("module.exports = 4;")
    os.utime(repo / "packages/rates/dist/index.js", (0, 0))
    with bench_of(repo, "node_modules/.bin/jest") as bench:
        assert told(bench) == "Error: 4 4"
