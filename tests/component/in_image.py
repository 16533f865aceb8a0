"""For scripts/try-image: the job flakefix:auto, in a container, takes a timing flake to a ready merge request.

The arguments are the container's name, and the command that runs something in it.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.gitlab import GitLab, JobSpec, api_lint
from tests.support.gitlab.configuration import listed
from tests.support.pipelines import COMPONENT

COMMAND = "python -m pytest --junitxml=junit.xml"
FILES = {
    ".gitlab-ci.yml": f"""
        include:
          - component: {COMPONENT}
            inputs: {{test_job: test, command: {COMMAND}}}
        test:
          before_script: [. /opt/shop/bin/activate]
          script: [{COMMAND}]
    """,
    ".gitignore": "__pycache__/\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "outbox.py": """
        import os
        import threading
        import time


        class Outbox:
            def __init__(self):
                self.sent = []

            def send(self, message):
                threading.Thread(target=self._deliver, args=(message,)).start()

            def _deliver(self, message):
                time.sleep(float(os.environ.get("LATENCY", "0")))
                self.sent.append(message)
    """,
    "tests/test_outbox.py": """
        import time

        from outbox import Outbox


        def test_a_message_is_sent():
            outbox = Outbox()
            outbox.send("Hello")
            time.sleep(0.05)
            assert outbox.sent == ["Hello"]
    """,
}
SCREEN = 1500
"""Characters that a reader sees without scrolling."""


def main(container, *run):
    # Every pipeline runs on a slow machine, where only a real fix passes. flakefix's own is fast.
    slow = JobSpec("test", COMMAND, variables={"LATENCY": "0.3"})
    with tempfile.TemporaryDirectory() as name, GitLab(Path(name, "gitlab"), FILES, [slow]) as gitlab:
        red = gitlab.run_pipeline()
        assert red.status == "failed"
        job, auto = (
            gitlab.start_job(red, Path(name, "shop")),
            api_lint.configured(gitlab, None, "main")["flakefix:auto"],
        )
        inputs = {key: each["value"] if isinstance(each, dict) else each for key, each in auto["variables"].items()}
        variables = inputs | job.env | {"CI_PROJECT_DIR": "/builds/shop"}
        options = [f"--env={key}={value}" for key, value in variables.items()]
        options += [f"--volume={job.checkout}:/builds/shop", "--workingdir=/builds/shop"]
        script = "\n".join(listed([auto["before_script"], auto["script"]]))
        subprocess.run([*run, *options, container, "--", "bash", "-ec", script], check=True)

        (request,) = gitlab.merge_requests
        print(request.title, request.description, sep="\n\n")
        visible = re.sub(r"<!--.*?-->|\(http\S+?\)", "", request.description).strip()
        assert not request.draft and "Cost: $0.00" in visible and visible.startswith("**Cause.**")
        assert all(part in visible[:SCREEN] for part in ("`outbox.py:", "**Proof: forced.**", "**Verified in CI:**"))


if __name__ == "__main__":
    main(*sys.argv[1:])
