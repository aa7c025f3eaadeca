from contextlib import ExitStack
from itertools import count

import pytest

from tests.e2e.a2a.steps import QUICK_RETRIES, Caller, a2a_node
from tests.e2e.a2a.webhook import Webhook
from tests.e2e.conftest import isolate
from tests.e2e.rig import Rig

_serials = count(1)


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    """A node with no peers, shared by the tests of this folder that do not disturb each other."""
    with Rig() as rig:
        with pytest.MonkeyPatch.context() as monkeypatch:
            isolate(monkeypatch, tmp_path_factory.mktemp("home"))
            node = a2a_node(rig, "solo", QUICK_RETRIES, log_level="debug")
            node.start()
        yield node


@pytest.fixture
def new_caller():
    with ExitStack() as callers:
        yield lambda node: callers.enter_context(Caller(node, f"platform-{next(_serials)}"))


@pytest.fixture
def caller(node, new_caller):
    return new_caller(node)


@pytest.fixture
def webhook():
    with ExitStack() as hooks:
        yield lambda *first, **options: hooks.enter_context(Webhook(*first, **options))
