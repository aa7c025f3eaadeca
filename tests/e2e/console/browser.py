"""Headless Chromium, and a tab that notes all that the console must never do."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from meshnode.lab.mesh import PATIENCE_S

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
_WATCH = """
addEventListener("securitypolicyviolation", (event) => noteFault(event.violatedDirective));
new MutationObserver(() => {
  if (document.querySelector("[data-injected]")) noteFault("an injected element");
}).observe(document, { subtree: true, childList: true, attributes: true });
"""


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_S * 1000 / 2)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


@contextmanager
def watched_tab(browser, url, **options):
    """Its `faults` are script errors, dialogs, breaches of the policy and foreign requests."""
    origin = url.partition("/console")[0]
    options = {"viewport": {"width": 1280, "height": 860}, "locale": "en-GB", **options}
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.faults = faults = []

        def on_request(request):
            if not request.url.startswith(f"{origin}/console"):
                faults.append(f"a request for {request.url}")

        def on_dialog(dialog):
            faults.append(f"a script ran: {dialog.message}")
            dialog.dismiss()

        context.on("request", on_request)
        page.on("dialog", on_dialog)
        page.on("pageerror", lambda error: faults.append(f"an error: {error}"))
        page.expose_function("noteFault", lambda fault: faults.append(fault))
        page.add_init_script(_WATCH)
        page.goto(url)
        yield page


def go(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()
