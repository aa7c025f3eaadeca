"""The trace view in Chromium, while the recipient's host is down."""

from playwright.sync_api import expect

from tests.e2e.console.browser import go
from tests.e2e.console.steps import link
from tests.e2e.fleet.steps import send
from tests.e2e.http.steps import serving
from tests.e2e.rig import stop


def test_delivered_mail_stays_delivered_and_the_rest_is_unknown(rig, tab):
    a, b = serving(rig, "ab")
    b.agent("bob").close()
    sent = send(a.agent("alice"), "bob", "hello")
    rig.converge()
    stop(b)
    page = tab(link(a))
    go(page, "Trace")
    page.get_by_label("Message id").fill(sent.id)
    page.keyboard.press("Enter")
    steps = ["Sent", "Delivered", "Shown: unknown", "Acked: unknown"]
    expect(page.locator(".steps li")).to_have_text(steps)
