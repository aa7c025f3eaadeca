from contextlib import ExitStack

import pytest

from tests.e2e.console.browser import CHROMIUM, chromium, watched_tab
from tests.e2e.http.steps import serving
from tests.needs import need


@pytest.fixture(scope="module")
def node(shared_rig):
    return serving(shared_rig, ["solo"])[0]


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running in this thread."""
    need(CHROMIUM, "chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """Opens a link. The test fails if the page has any fault."""
    pages = []
    with ExitStack() as tabs:

        def open_tab(url, **options):
            pages.append(tabs.enter_context(watched_tab(browser, url, **options)))
            return pages[-1]

        yield open_tab
    assert [fault for page in pages for fault in page.faults] == []
