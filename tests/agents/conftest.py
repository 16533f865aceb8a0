import pytest

from tests.agents.team import runner
from tests.support.messages import Messages


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # This interpreter's plugins only slow each trial.
    with Messages() as server:
        yield server.use(monkeypatch)


@pytest.fixture
def run(tmp_path, model):
    return runner(tmp_path, model)
