"""The commands that a run's page and its hand-off print, run as printed."""

import re
from pathlib import Path

from tests.support.projects import GIT_ENVIRONMENT, make_project, write_files
from tests.support.results import next_commands, result_of
from tests.support.toolchains import shell

POLLUTER = "import app\n\n\ndef test_mode():\n    app.MODES.append('demo')\n    assert app.MODES\n"
FILES = {
    ".gitignore": "__pycache__/\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "app.py": "MODES = []\n",
    "test_a.py": "import app, pytest\n\n\n@pytest.mark.parametrize('_', ['a $b'])\ndef test_none(_):\n"
    "    assert not app.MODES\n",
    "test_z.py": POLLUTER,
}
QUICK = {"FLAKEFIX_GREENS": "1", **GIT_ENVIRONMENT}


def test_the_next_step_of_a_run_that_fixed_nothing_proves_ones_own_edit(tmp_path):
    repo = make_project(tmp_path / "app", FILES)
    result = result_of(repo, "fix", "test_none", "--no-agents", "--no-remedies", "--greens", "1", status=1)
    [on_the_page] = next_commands(result)
    in_the_handoff = re.findall(r"```sh\n(.*)\n```", Path(result["run_dir"], "handoff.md").read_text())[-1]

    # A skip is refused by the first guard, which is as far as the hand-off's command has to be seen going.
    write_files(repo, {"test_z.py": POLLUTER.replace("def ", "@__import__('pytest').mark.skip\ndef ")})
    refused = shell(repo, in_the_handoff, **QUICK)
    assert (refused.returncode, f"rejected {result['test']}" in refused.stdout) == (1, True), refused.stderr
    write_files(repo, {"test_z.py": f"{POLLUTER}    app.MODES.clear()\n"})
    proved = shell(repo, on_the_page)
    assert (proved.returncode, "1 green run " in proved.stdout) == (0, True), proved.stdout + proved.stderr
