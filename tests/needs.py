"""Skips or fails a test when a program or a right that it needs is missing."""

import os

import pytest


def need(present, what):
    """Skips the test unless `present`. With CI_REQUIRE_ALL set, it fails the test instead."""
    if not present:
        (pytest.fail if os.environ.get("CI_REQUIRE_ALL") else pytest.skip)(f"it needs {what}")
