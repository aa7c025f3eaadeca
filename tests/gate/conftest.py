from tests.e2e.conftest import scratch_environment  # noqa: F401
