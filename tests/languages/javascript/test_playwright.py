"""Real Playwright Test and Chromium, on a page that is served on loopback."""

import json
import shutil
import socket

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.trials import Watch
from tests.languages.javascript.commands import run
from tests.support.browser import FLAGS, chromium
from tests.support.conditions import under
from tests.support.messages import Messages, answer, call
from tests.support.node import bench_of, node_project
from tests.support.projects import git
from tests.support.toolchains import statuses

FILE = "e2e/cart.spec.js"
RACE = "expect(await page.locator('p').textContent()).toBe('2 items');"
CURE = "await expect(page.locator('p')).toHaveText('2 items', { timeout: 60000 });"
FILES = {
    "e2e/shop.js": """
        const { createServer } = require('node:http');
        const { setTimeout: sleep } = require('node:timers/promises');
        const { test: base } = require('@playwright/test');

        const PAGE = `<p>Loading</p><script>
          fetch('/api/cart?token=hush').then((reply) => reply.text()).then((text) => {
            document.querySelector('p').textContent = text;
            new Image().src = '/shown';
          });
          document.body.append(Object.assign(new Image(), { src: '/banner' }));
        </script>`;

        exports.test = base.extend({
          baseURL: async ({}, use) => {
            // The banner holds up the page's load until the cart is shown, unless the cart is asked for late. Then the
            // cache is cold as well. That keeps the race's outcome clear on a busy machine.
            let asked, cold, show;
            const shown = new Promise((resolve) => (show = resolve));
            const server = createServer(async ({ url }, reply) => {
              if (url === '/shown') show();
              if (url === '/banner') {
                await Promise.race([shown, sleep(800)]);
                if (asked) await shown;
                else cold = true;
              }
              if (url.startsWith('/api/')) {
                asked = true;
                if (cold) await sleep(1000);
              }
              reply.setHeader('content-type', 'text/html');
              reply.end(url === '/' ? PAGE : '2 items');
            });
            await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
            await use(`http://127.0.0.1:${server.address().port}`);
            server.close();
            server.closeAllConnections();
          },
        });
    """,
    FILE: f"""\
const {{ expect }} = require('@playwright/test');
const {{ test }} = require('./shop');

test('shows the cart', async ({{ page }}) => {{
  await page.goto('/');
  {RACE}
}});
""",
}
WORLD = """
    const { test } = require('./shop');

    test.describe('world', { tag: '@slow' }, () => {
      test('first (1+1)', () => {});
      test('first', () => {});
      test('tells', async ({ page }) => {
        await page.goto('/');
        throw new Error(await page.evaluate(() => `${Math.random()}|${new Date().toString().slice(0, 18)}`));
      });
    });
"""
COMMAND = ("node_modules/.bin/playwright", "test")


@pytest.fixture
def project(tmp_path):
    def project(files):
        browser = shutil.which("chromium-headless-shell") or chromium()  # the shell starts far more cheaply
        use = {"launchOptions": {"executablePath": browser, "args": FLAGS}}
        config = {"testDir": "e2e", "retries": 2, "timeout": 120_000, "projects": [{"name": "desktop", "use": use}]}
        return node_project(
            tmp_path / "shop", {"playwright.config.js": f"module.exports = {json.dumps(config)};", **files}
        )

    return project


def test_a_server_that_is_already_running_is_not_reused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as users_own:
        port = users_own.getsockname()[1]
        command = f"node -e \"require('http').createServer((_, reply) => reply.end()).listen({port}, '127.0.0.1')\""
        config = {"webServer": [{"command": command, "url": f"http://127.0.0.1:{port}", "reuseExistingServer": True}]}
        files = {
            "playwright.config.js": f"module.exports = {json.dumps(config)};",
            "a.spec.js": "require('@playwright/test').test('a', () => {});",
        }
        with bench_of(node_project(tmp_path / "shop", files), *COMMAND) as bench:
            with pytest.raises(InfrastructureError, match=f"already running at 127.0.0.1:{port}"):
                bench.run(Condition())
            users_own.close()
            assert bench.run(Condition()).passed("a.spec.js::a")


def test_order_and_conditions_reach_the_page_and_the_trace_comes_back(project):
    tricky, plain, tells = (
        f"e2e/world.spec.js::world > {name} [desktop]" for name in ("first (1+1)", "first", "tells")
    )
    with bench_of(project({**FILES, "e2e/world.spec.js": WORLD}), *COMMAND, "--shard=1/9") as bench:
        entry = Entry("", "world.spec.js", "world \u203a first", project="desktop")
        assert bench.runner.identify(entry, bench.inventory) == plain
        when = {"clock": "2024-02-29T23:30:00+00:00", "timezone": "Asia/Kolkata"}
        trial = bench.run(under(order=(tells, tricky), seed=7, cpu_load=True, **when))
    assert [(each.test, each.status) for each in trial.executions[1:]] == [(tells, "failed"), (tricky, "passed")]
    failure = trial.of(tells)
    assert failure.message == "Error: 0.8936956545803696|Fri Mar 01 2024 05"
    assert (failure.signature.file, failure.line) == ("e2e/world.spec.js", 8)
    for evidence in ("Actions:", "Navigate", "Network:", "/api/cart: ", "Error context:", "paragraph"):
        assert evidence in failure.details
    assert "hush" not in failure.details


def test_agents_get_the_trace_of_a_race_and_hear_that_a_wrong_wait_fails(project):
    repo, wrong = project(FILES), f"await page.waitForLoadState('load');\n  {RACE}"
    done = answer(status="done", title="Wait for the cart", reason="The test read the page before the response.")
    with Messages() as model:
        for old, new in ((RACE, wrong), (wrong, CURE)):
            edit = call("Edit", file_path=FILE, old_string=old, new_string=new)
            model.script("fixer", call("Read", file_path=FILE), edit, done)
        env = model.environment | {"FLAKEFIX_AGENTS_TEAM": "lone"}
        result = run(repo, "fix", "--no-remedies", "shows the cart", "--", *COMMAND, **env)
    assert "still does not pass when responses come" in model.asked("fixer")[1].prompt
    assert result["outcome"] == "verified", result
    assert (result["reproduction"]["kind"], "latency" in result["reproduction"]["fails_with"]) == ("timing", True)
    assert "--latency" in result["reproduction"]["replay"]
    assert CURE in git(repo, "show", f"{result['branch']}:{FILE}")
    assert "/api/cart: no response" in model.asked("fixer")[0].prompt
    assert statuses(result)["faults-caught"] == "passed"


def test_the_lines_of_a_pages_script_are_seen(project):
    spec = """
        require('@playwright/test').test('adds', async ({ page }) => {
          await page.goto(require('node:url').pathToFileURL('site/index.html').href);
          require('@playwright/test').expect(await page.evaluate('total(2)')).toBe(4);
        });
    """
    script = "function total(count) {\n  return 2 * count;\n}\nfunction unused() {\n  return 1;\n}\n"
    files = {"e2e/total.spec.js": spec, "site/index.html": '<script src="total.js"></script>', "site/total.js": script}
    with bench_of(project(files), *COMMAND) as bench:
        trial = bench.run(Condition(bench.inventory.ids), watch=Watch(lines=True))
    assert (trial.passing >= set(bench.inventory.ids), trial.lines["site/total.js"]) == (True, {2})
