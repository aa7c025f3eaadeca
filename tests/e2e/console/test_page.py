"""The page in Chromium, on a mesh of three nodes."""

import re
import shlex
from itertools import combinations

import pytest
from playwright.sync_api import expect

from meshnode.lab.mesh import wait_for
from tests.e2e.console.browser import go
from tests.e2e.console.steps import link, request
from tests.e2e.http.steps import serving
from tests.e2e.rig import arrived, ask, cli, payloads

MARKUP = "\"'></pre></text><img/data-injected/src=x/onerror=alert(1)><script>alert(2)</script>"
HOSTILE = f"{MARKUP}\u202egpj.exe\x1b[31m\u200b&amp;${{7*7}}"
SPELT = rf"{MARKUP}\u{{202e}}gpj.exe\u{{1b}}[31m\u{{200b}}&amp;${{7*7}}"
WIDE = "W" * 100


@pytest.fixture(scope="module")
def mesh(shared_rig):
    return serving(shared_rig, ["a", "b", "c"])


@pytest.fixture
def person(mesh, new_agent):
    return new_agent(mesh[0], "person")


@pytest.fixture
def bot(mesh, new_agent):
    return new_agent(mesh[1], "bot")


def reading(tab, node, person, receipt, **options):
    """A tab in which this message is open."""
    arrived(person, receipt)
    page = tab(link(node, person), **options)
    go(page, "Inbox")
    page.locator(f".messages a[href$='{receipt.id}']").click()
    expect(page.get_by_label("Message")).to_be_visible()
    return page


def check_harmless(page, times):
    """The hostile text is there that often, as text, and the layout holds."""
    main = page.locator("main")
    wait_for(
        f"the text to show {times} times",
        lambda: main.text_content().count(SPELT) == times,
        timeout_s=20,
    )
    assert not re.search("[\u202e\x1b\u200b]", page.content())
    expect(main.locator("img, script, a:not([href^='#/'])")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [1280, 380])
def test_hostile_text_in_every_field_stays_text(mesh, tab, new_agent, person, width):
    a, b, _ = mesh
    bot = new_agent(b, f"javascript:{WIDE}")
    bot.register(HOSTILE + WIDE)
    bot.set_state("idle", session_id=MARKUP)
    labels = dict.fromkeys(("title", "dedupe_key", "conversation_id", "correlation_id"), HOSTILE)
    sent = bot.notify(person.agent_id, HOSTILE + WIDE, context_refs=[HOSTILE], **labels)
    namespace = f"w{width}/{MARKUP.replace('/', '')}"
    fields = dict.fromkeys(("title", "tier", "source"), HOSTILE)
    fields |= {"tags": [HOSTILE], "metadata": {MARKUP[2:]: "\u202e"}, "namespace": namespace}
    bot.memory.store(HOSTILE + WIDE, quorum=3, **fields)

    page = reading(tab, a, person, sent, viewport={"width": width, "height": 800})
    check_harmless(page, 5)  # the title and text in the list, and those and the reference beside it
    page.get_by_label("Message").fill(HOSTILE)
    page.get_by_role("button", name="Send").click()
    check_harmless(page, 7)  # and both texts in the conversation
    [reply] = bot.inbox(wait_s=30)
    assert (reply.title, reply.payload) == (f"Re: {HOSTILE}", HOSTILE)

    page.get_by_role("link", name="New message").click()
    page.get_by_label("To", exact=True).fill(MARKUP[:50])
    page.get_by_label("Message").fill(HOSTILE)
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".outcome")).to_contain_text("<img/data-injected")

    go(page, "Agents")
    page.get_by_label("Filter").fill(bot.agent_id)
    expect(page.locator("tbody strong")).to_have_attribute("title", f"session {MARKUP}")
    check_harmless(page, 1)
    page.locator("tbody a").click()
    expect(page.locator("dl")).to_contain_text(bot.agent_id)
    check_harmless(page, 0)
    page.get_by_label("Message id").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("main [role=alert]")).to_contain_text("<img/data-injected")

    go(page, "Memory")
    page.get_by_label("Words").fill(HOSTILE)
    page.get_by_label("Namespace").fill(namespace)
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("1 match by words")
    page.locator("summary").click()
    check_harmless(page, 6)  # title, tag, preview, content, tier and source
    expect(page.locator("dl")).to_contain_text(MARKUP[2:] + r'":"\u{202e}')

    go(page, "Mesh")
    expect(page.locator(".peer")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_mesh_view_has_alerts_and_the_links_between_peers(mesh, tab, person):
    page = tab(link(mesh[0]))
    expect(page.locator(".link.direct")).to_have_count(2)
    expect(page.locator(".link.among")).to_have_count(1)
    mesh[1].agent(person.agent_id).close()
    expect(page.locator("main .notice")).to_contain_text(f"{person.agent_id} is registered on a, b")


def test_the_policy_stops_markup_and_the_watch_sees_it(mesh, tab):
    page = tab(link(mesh[0]))
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("markup => document.body.innerHTML = markup", MARKUP)
    page.evaluate("document.body.dataset.injected = 1")
    wait_for("both faults", lambda: page.title() and len(set(page.faults)) == 2)
    page.close()
    page.faults.clear()


def test_held_entries_come_with_their_reason_and_a_remedy_that_works(mesh, tab, new_agent):
    a, _, c = mesh
    eve, page = new_agent(c, "eve"), tab(link(a))
    go(page, "Held")
    expect(page.locator("main")).to_contain_text("Nothing is held")
    a.enroll(c, namespaces="team/**")
    namespace = MARKUP.replace("/", "")
    eve.memory.store("text", namespace=namespace)
    expect(page.locator("main")).to_contain_text(f"Because namespace {namespace} is outside")
    check_harmless(page, 0)
    cli(a, *shlex.split(page.locator(".remedy code").text_content())[1:])
    expect(page.locator("main")).to_contain_text("Nothing is held")


def test_a_link_logs_one_tab_in_until_it_logs_out(mesh, tab):
    url = link(mesh[0])
    page = tab(url)
    go(page, "Inbox")
    expect(page.locator("main")).to_contain_text("meshnode console --agent-id ID")
    assert "code" not in page.url
    assert page.context.cookies() == []
    expect(tab(url).locator("main")).to_contain_text("This link has been used")
    page.goto(url)
    expect(page.locator("#note")).to_contain_text("keeps its earlier session")

    page.reload()
    secret = page.evaluate("sessionStorage.getItem('meshnode.session')")
    assert request(mesh[0], "GET", "/console/data/state", secret).status_code == 200
    page.get_by_role("button", name="Log out").click()
    expect(page.locator("main")).to_contain_text("You are logged out")
    assert request(mesh[0], "GET", "/console/data/state", secret).status_code == 401


def test_the_file_that_a_browser_is_given_leads_to_the_console(mesh, browser, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    cli(mesh[0], "console")
    with browser.new_page() as page:
        page.goto((mesh[0].home.path / "console.html").as_uri(), wait_until="commit")
        expect(page.locator("#who")).to_have_text("operator on a")


def test_a_draft_outlasts_new_mail_other_views_and_a_reload(mesh, tab, person, bot):
    asked = bot.notify(person.agent_id, "May I deploy?")
    page = reading(tab, mesh[0], person, asked)
    text = page.get_by_label("Message")
    text.fill("Yes, ")
    other = bot.notify(person.agent_id, "Tests pass.")
    expect(page.locator(".messages a")).to_have_count(2)
    page.keyboard.type("go on.")
    go(page, "Agents")
    page.go_back()
    page.reload()
    expect(text).to_have_value("Yes, go on.")
    text.press("Control+Enter")
    expect(page.locator(".outcome")).to_contain_text(f"Sent to {bot.agent_id}, and stored on")
    expect(text).to_have_value("")
    expect(page.locator(".actions")).to_contain_text("replied")
    [reply] = bot.inbox(wait_s=30)
    assert (reply.payload, reply.correlation_id) == ("Yes, go on.", asked.id)

    expect(page.locator(".messages a.unread")).to_have_count(1)
    page.locator(".messages a.unread").press("Enter")
    expect(page.locator("pre")).to_have_text("Tests pass.")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".messages a.unread")).to_have_count(0)
    assert arrived(person, other).ack_status == "read"
    page.locator(".actions").get_by_role("link", name="Trace").click()
    expect(page.locator(".steps .done")).to_have_count(4)


def test_sending_again_after_a_lost_answer_makes_one_message(mesh, tab, person):
    def send(text, outcome, *, is_lost=False):
        if is_lost:
            page.route("**/send", lambda route: (route.fetch(), route.abort()), times=1)
        page.get_by_label("To", exact=True).fill(person.agent_id)
        page.get_by_label("Message").fill(text)
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".outcome")).to_contain_text(outcome)

    page = tab(link(mesh[0], person))
    go(page, "Inbox")
    page.get_by_role("link", name="New message").click()
    send("one", "It is unknown whether", is_lost=True)
    page.reload()
    send("one", "Sent to")
    send("two", "It is unknown whether", is_lost=True)
    send("two, edited", "An earlier version of this message was sent")
    send("two, edited", "Sent to")
    assert payloads(person.inbox()) == ["one", "two", "two, edited"]


def hold(page, pattern):
    """Returns a function that waits for the next such request, and gives its unanswered route."""
    routes = []
    page.route(pattern, lambda route: routes.append(route), times=1)
    return lambda: wait_for("the request", lambda: page.title() and routes)[0]


def test_a_message_that_never_reached_the_screen_is_not_shown(mesh, tab, person, bot):
    seen, passed = (bot.notify(person.agent_id, text) for text in ("seen", "passed"))
    arrived(person, passed)
    page = reading(tab, mesh[0], person, seen)
    slow = hold(page, "**/data/message?*")
    page.locator(f".messages a[href$='{passed.id}']").click()
    route = slow()
    expect(page.get_by_role("button", name="Mark as read")).to_have_count(0)
    go(page, "Agents")
    expect(page.get_by_label("Filter")).to_be_visible()
    route.fulfill(response=route.fetch())
    go(page, "Inbox")
    expect(page.locator(".pane")).to_contain_text("No message open")
    wait_for("the receipt", lambda: page.title() and ask(mesh[0], "trace", seen.id)["shown"])
    assert not ask(mesh[0], "trace", passed.id)["shown"]


def test_an_open_message_follows_its_conversation_and_its_acks(mesh, tab, person, bot):
    asked = bot.notify(person.agent_id, "May I deploy?")
    page = reading(tab, mesh[0], person, asked)
    page.get_by_label("Message").fill("Yes")
    bot.notify(person.agent_id, "Wait, the tests fail.", conversation_id=asked.id)
    expect(page.locator(".thread")).to_contain_text("Wait, the tests fail.")
    person.ack(asked.id)
    expect(page.locator(".actions .badge")).to_have_text("read")
    expect(page.get_by_label("Message")).to_be_focused()


def test_bad_news_of_a_reply_reaches_someone_who_has_moved_on(mesh, tab, person, bot):
    def send_and_leave():
        slow = hold(page, "**/send")
        page.get_by_role("button", name="Send").click()
        go(page, "Agents")
        expect(page.get_by_label("Filter")).to_be_visible()
        return slow()

    page = reading(tab, mesh[0], person, bot.notify(person.agent_id, "May I deploy?"))
    page.get_by_label("Message").fill("No!")
    send_and_leave().abort()
    expect(page.locator("body")).to_contain_text("It is unknown whether")
    page.get_by_role("link", name="Open the draft").click()
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_label("Message")).to_have_value("No!")

    route = send_and_leave()
    route.continue_(url=f"{route.request.url}?quorum=4")
    expect(page.locator("#tray")).to_contain_text("Stored, not yet on 4 nodes.")
    assert payloads(bot.inbox(wait_s=30)) == ["No!"]


def test_a_logout_clears_the_screen_before_the_node_answers(mesh, tab, person, bot):
    page = reading(tab, mesh[0], person, bot.notify(person.agent_id, "private"))
    slow = hold(page, "**/logout")
    page.get_by_role("button", name="Log out").click()
    route = slow()
    assert "private" not in page.content()
    route.abort()
    expect(page.locator("main")).to_contain_text("could not be told")


def test_a_narrow_window_has_every_column(mesh, tab, person):
    page = tab(link(mesh[0]), viewport={"width": 380, "height": 800})
    expect(page.locator("table")).to_have_count(2)
    edges = page.locator("td").evaluate_all(
        "all => all.map((c) => c.getBoundingClientRect().right)"
    )
    assert max(edges) <= 380


def test_long_lists_come_a_page_at_a_time(mesh, tab, person, bot):
    for number in range(55):
        last = bot.notify(person.agent_id, str(number))
    arrived(person, last)
    person.memory.store_many(
        {"content": f"{n} {'x' * 400} end", "namespace": "many"} for n in range(35)
    )
    page = tab(link(mesh[0], person))
    go(page, "Inbox")
    expect(page.locator(".messages a")).to_have_count(50)
    page.get_by_role("button", name="Older mail").click()
    expect(page.locator(".messages a")).to_have_count(55)

    go(page, "Memory")
    page.get_by_label("Namespace").fill("many")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="More").click()
    expect(page.locator("details")).to_have_count(35)
    expect(page.locator("main")).not_to_contain_text("x end")
    page.locator("summary").last.press("Enter")
    expect(page.locator("pre")).to_contain_text("x end")


@pytest.mark.processes
def test_the_picture_follows_an_outage_and_a_receipt_admits_it(rig, tab):
    hub, far = rig.add("hub"), rig.add("far", listen=None)
    near = rig.add("near", listen=None, http_listen=rig.free_address())
    rig.start(rig.nodes)
    rig.join_all()
    with near.agent("person") as person, far.agent("bot") as bot:
        page = reading(tab, near, person, bot.notify("person", "hello", allow_unknown=True))
        go(page, "Mesh")
        expect(page.locator(".peer.direct")).to_contain_text(re.compile(r"hub[\d.]+ ms · lag 0"))
        expect(page.locator(".peer.relayed")).to_contain_text("via hub")
        hub.kill()
        expect(page.locator(".peer.down")).to_have_count(2)

        page.go_back()
        page.get_by_label("Message").fill("late")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".outcome")).to_contain_text("Stored, not yet on 2 nodes.")
        go(page, "Mesh")
        expect(page.locator(".peer", has_text="hub:")).to_contain_text(re.compile("lag [1-9]"))
        hub.start()
        expect(page.locator(".peer.direct")).to_contain_text("lag 0")
        assert payloads(bot.inbox(wait_s=30)) == ["late"]

    near.kill()
    expect(page.locator("#outage")).to_contain_text("The node does not answer")
    expect(page.locator(".picture .self")).to_contain_text("no answer")
    expect(page.get_by_role("cell", name="now", exact=True)).to_have_count(0)
    near.start()
    expect(page.locator("main")).to_contain_text("This session has ended")
    page.goto(link(near))
    expect(page.locator(".picture .self")).to_contain_text("this node")


@pytest.mark.parametrize(
    ("peers", "stem"),
    [*((count, "build-runner-eu-west") for count in (0, 1, 2, 7, 30)), (6, "m" * 20 + "-runner")],
)
def test_no_labels_overlap_or_leave_the_picture(mesh, tab, peers, stem):
    """The node's answer is padded with peers, which would take long to start."""

    def pad(route):
        state = route.fetch().json()
        names = [f"{stem}-{number}" for number in range(peers)]
        state["peers"] = [{**state["peers"][0], "name": name} for name in names]
        route.fulfill(json={**state, "links": list(combinations(names, 2))})

    page = tab(link(mesh[0]))
    page.route("**/state?", pad)
    expect(page.locator(".peer", has_text="runner")).to_have_count(peers)
    expect(page.locator(".peer")).to_have_count(peers)
    frame, *boxes = page.locator(".picture, .peer, .self").evaluate_all(
        "all => all.map((each) => each.getBoundingClientRect().toJSON())"
    )
    page.unroute_all(behavior="wait")
    for box in boxes:
        assert frame["left"] <= box["left"] < box["right"] <= frame["right"]
        assert frame["top"] <= box["top"] < box["bottom"] <= frame["bottom"]
    for pair in combinations(boxes, 2):
        assert any(
            one["right"] <= other["left"] or one["bottom"] <= other["top"]
            for one, other in (pair, pair[::-1])
        )
