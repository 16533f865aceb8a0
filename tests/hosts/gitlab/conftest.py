import contextlib

import pytest

from tests.support.ci import FILES, ScriptedJob, scripted
from tests.support.gitlab import GitLab


@pytest.fixture
def serve(tmp_path):
    """Starts a stand-in, which fails the test at its end if it got a request that it does not know."""
    with contextlib.ExitStack() as stack:

        def start(*jobs, files=FILES, **switches):
            return stack.enter_context(GitLab(tmp_path / "gitlab", files, jobs or [scripted()], **switches))

        yield start


@pytest.fixture
def visit(tmp_path):
    """Starts a flakefix job, in a new red pipeline unless it is given one."""
    return lambda gitlab, pipeline=None, **options: ScriptedJob(
        gitlab, pipeline or gitlab.run_pipeline(), tmp_path, **options
    )
