"""The support desk in headless Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from desk.models import Ticket
from desk.stand_in import HELP
from sa_agent.testing import ScriptedModel, use_model
from scripts.programs import CHROMIUM

from .serving import PATIENCE

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
HTML = """<img class=typed src=x onerror="alert(1)"></li><script>alert(2)</script>&amp;"""

expect.set_options(timeout=PATIENCE * 1000)


# Playwright keeps an event loop running in this thread, so it must not outlive the module.
@pytest.fixture(scope="module")
def tab(server):
    """One for all the tests, since a new one takes a second."""
    (address, _), surprises = server, []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM.require(), args=FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        size = {"width": 800, "height": 500}
        page = browser.new_page(base_url=address, viewport=size, reduced_motion="reduce")
        page.on("pageerror", surprises.append)
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security" in line.text and surprises.append(line))
        yield page, surprises


@pytest.fixture
def page(tab, desk):
    """Fails the test on a script error, a dialog, or anything that the page's policy blocked."""
    page, surprises = tab
    surprises.clear()
    yield page
    assert surprises == []


def button(page, name):
    return page.get_by_role("button", name=name)


def wait_until_idle(page):
    # Unlike expect(), which backs off, this looks at every frame.
    page.wait_for_function("() => document.querySelector('[name=send]:enabled')")


def send(page, text):
    wait_until_idle(page)
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def say(page, text):
    send(page, text)
    wait_until_idle(page)


def last_reply(page):
    return page.locator("#thread .assistant:not(.writing)").last


def test_a_reply_streams_and_then_is_stored(page, model):
    page.goto("/tickets/1")
    model.gate.clear()
    send(page, "Hello")
    expect(page.locator(".writing")).to_have_text("You")
    expect(button(page, "Send")).to_be_disabled()
    model.gate.set()
    wait_until_idle(page)
    expect(page.locator("#thread li")).to_have_text(["Hello", f"You wrote “Hello”. {HELP}"])


def test_a_turn_goes_on_through_a_reload(page, model):
    page.goto("/tickets/1")
    model.gate.clear()
    send(page, "Please refund order 1001")
    expect(page.locator(".writing")).to_have_text("I")

    page.reload()
    expect(page.locator(".user")).to_have_text(["Please refund order 1001"])
    expect(page.locator(".writing")).to_be_visible()
    expect(button(page, "Send")).to_be_disabled()

    model.gate.set()
    wait_until_idle(page)
    expect(page.locator("#thread li")).to_have_text(
        [
            "Please refund order 1001",
            "Called read_orders",
            "I am sorry about that. I will ask a colleague to approve it.",
            "Called refund",
            "A refund of $24.00 is waiting for approval",
        ]
    )


def test_a_turn_that_failed_is_finished_by_a_reload(page):
    page.goto("/tickets/1")
    with use_model(Ticket, ScriptedModel(RuntimeError("a secret"))):
        say(page, "Hello")
    expect(page.get_by_role("alert")).to_have_text(re.compile("^The model did not answer"))
    page.reload()
    expect(page.locator("#thread li")).to_have_text(["Hello", re.compile("^You wrote “Hello”")])


def test_a_message_that_did_not_arrive_is_given_back(page):
    page.goto("/tickets/1")
    page.route("**/messages", lambda route: route.abort(), times=1)
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_have_text("The desk cannot be reached.")
    expect(page.get_by_label("Message")).to_have_value("Hello")
    expect(page.locator(".user")).to_have_count(0)


def test_html_stays_text_everywhere(page, model):
    def shows_it(selector):
        expect(page.locator(selector).last).to_contain_text(HTML)
        assert page.locator(".typed").count() == 0

    page.goto("/")
    page.get_by_label("Subject").first.fill(HTML)
    button(page, "New ticket").first.click()
    shows_it("h1")

    model.gate.clear()
    send(page, HTML)
    shows_it(".user")
    page.evaluate("""() => {
        const reply = document.querySelector(".writing");
        const note = () => (window.streamed = reply.textContent);
        new MutationObserver(note).observe(reply, {childList: true});
    }""")
    model.gate.set()
    wait_until_idle(page)
    assert page.evaluate("() => streamed") == f"You wrote “{HTML}”. {HELP}"
    shows_it(".assistant")

    say(page, f"My motto is {HTML}")
    shows_it("#facts")
    say(page, f"Refund order 1001 {HTML}")
    page.goto("/inbox")
    shows_it("blockquote")
    page.get_by_label("Reason").fill(HTML)
    button(page, "Deny").click()
    shows_it(".assistant:not(.writing)")


def test_a_refund_waits_in_the_inbox_and_a_double_click_pays_once(page):
    page.goto("/tickets/1")
    say(page, "Please refund $5 of order 1001")
    expect(page.locator("#orders")).not_to_contain_text("refunded")
    page.get_by_role("link", name="waiting for approval").click()
    expect(page.locator(".refund h2")).to_have_text(["Refund $5.00 to Ada Example"])
    expect(page.locator(".changes li")).to_have_text(["orders 1001: refunded_cents 0 → 500"])
    button(page, "Approve").dblclick()
    expect(last_reply(page)).to_contain_text("Refunded $5.00 for order 1001.")
    expect(page.locator(".approved")).to_have_text(["Refund approved", "$5.00 refunded"])
    page.goto("/inbox")
    expect(page.locator("main")).to_contain_text("Nothing is waiting.")


def test_a_denied_refund_pays_nothing_and_the_customer_hears_why(page):
    page.goto("/tickets/1")
    say(page, "Please refund order 1001")
    say(page, "Any news?")
    expect(last_reply(page)).to_contain_text("You wrote “Any news?”")
    page.goto("/inbox")
    page.get_by_label("Reason").fill("It was eaten")
    button(page, "Deny").click()
    expect(last_reply(page)).to_contain_text("It was eaten")
    expect(page.locator(".denied")).to_have_text("Refund denied")
    expect(page.locator("#orders")).not_to_contain_text("refunded")


def test_facts_carry_across_tickets_but_not_across_customers(page):
    page.goto("/tickets/1")
    say(page, "My city is Porto")
    expect(page.locator("#facts li")).to_have_text(["city Porto"])

    page.goto("/")
    page.get_by_label("Subject").first.fill("Another matter")
    button(page, "New ticket").first.click()
    say(page, "What do you know about me?")
    expect(last_reply(page)).to_have_text("I know that your city is Porto.")

    page.goto("/tickets/2")
    say(page, "What do you know about me?")
    expect(last_reply(page)).to_have_text("I know nothing about you yet.")
    expect(page.locator("#facts li")).to_have_text(["Nothing yet"])


def test_costs_add_up_by_customer(page):
    page.goto("/costs")
    expect(page.locator("main")).to_contain_text("No one has written yet.")
    for ticket, text in [(1, "My city is Porto"), (2, "Hello")]:
        page.goto(f"/tickets/{ticket}")
        say(page, text)
    page.get_by_role("link", name="Costs").click()
    tokens, label = re.compile(r"^[1-9]\d*$"), "stand-in invented price"
    expect(page.locator("td")).to_have_text(
        [
            *("Ada Example", label, "2", tokens, tokens, "$0.0040"),
            *("Bo Sample", label, "1", tokens, tokens, "$0.0020"),
            *("Total", "$0.0060"),
        ]
    )
