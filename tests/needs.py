"""What a test cannot do without."""

import os

import pytest


def need(present, what):
    """Skips without it, except where every test must run."""
    if not present:
        (pytest.fail if os.environ.get("CI_REQUIRE_ALL") else pytest.skip)(f"it needs {what}")
