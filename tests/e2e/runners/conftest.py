import pytest

from tests.e2e.runners.workers import WorkerFolder


@pytest.fixture
def workers(tmp_path):
    with WorkerFolder(tmp_path) as workers:
        yield workers
