"""The support desk in headless Chromium."""

import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect
from pydantic_ai import ModelResponse, TextPart

from desk.models import Ticket
from desk.stand_in import HELP
from sa_agent.testing import ScriptedModel, call, use_model
from tests.support.queues import rate_limited

from .browsing import button, chromium, last_reply, lines, say, send, tab_of

HTML = """<img class=typed src=x onerror="alert(1)"></li><script>alert(2)</script>&amp;"""
ASKING = "I am sorry about that. I will ask a colleague to approve it."


@pytest.fixture(scope="module")
def tabs(server):
    """The same for all the tests, since a new one takes a second."""
    with chromium() as browser, tab_of(browser, server[0]) as (page, surprises):
        yield page, page.context.new_page(), surprises


@pytest.fixture
def page(tabs, desk):
    page, other, surprises = tabs
    surprises.clear()
    yield page
    for each in (page, other):
        each.goto("about:blank")
    assert surprises == []


@pytest.fixture
def other(tabs, page):
    return tabs[1]


def echoed(text):
    return f"You wrote “{text}”. {HELP}"


def test_a_reply_streams_through_a_reload(page, model):
    page.goto("/tickets/1")
    model.gate.clear()
    send(page, "Please refund order 1001")
    so_far = ["Please refund order 1001", "Looked up your orders"]
    expect(lines(page)).to_have_text([*so_far, "I"])
    page.reload()
    expect(lines(page)).to_have_text([*so_far, "I"])
    model.gate.set()
    expect(lines(page)).to_have_text(
        [*so_far, ASKING, "Refund of $24.00 for order 1001 is waiting for approval"]
    )


def test_every_tab_shows_every_message_and_says_which_wait(page, other, model):
    for each in (page, other):
        each.goto("/tickets/1")
    model.gate.clear()
    send(page, "One")
    expect(lines(other)).to_have_text(["One", "You"])
    send(other, "Two")
    other.reload()  # at once, so the request may still be on its way
    for each in (page, other):
        expect(lines(each)).to_have_text(["One", "You", "Two", "Waiting for its turn"])
    other.reload(wait_until="commit")  # and the replies end as it loads
    model.gate.set()
    for each in (page, other):
        expect(lines(each)).to_have_text(["One", echoed("One"), "Two", echoed("Two")])


def test_the_customers_open_tab_shows_the_decision(page, other):
    page.goto("/tickets/1")
    say(page, "Refund $5 of order 1001")
    other.goto("/inbox")
    button(other, "Approve").click()
    expect(page.locator(".approved")).to_have_text(
        ["Refund of $5.00 for order 1001 paid", "$5.00 refunded"]
    )
    expect(last_reply(page)).to_have_text("Refunded $5.00 for order 1001.")
    expect(page.locator("main")).not_to_contain_text("waiting")


def test_with_the_model_down_an_approved_refund_shows_as_paid(page, moved_on):
    page.goto("/tickets/1")
    say(page, "Refund $5 of order 1001")
    if moved_on:
        say(page, "Hello")
    with use_model(Ticket, ScriptedModel(default=lambda _: rate_limited())):
        page.goto("/inbox")
        button(page, "Approve").click()
        expect(page.locator(".approved")).to_have_text(
            ["Refund of $5.00 for order 1001 paid", "$5.00 refunded"]
        )
        expect(page.locator(".retrying")).to_contain_text("It will be asked again.")
    expect(last_reply(page)).to_have_text("Refunded $5.00 for order 1001.")


def test_a_refund_that_the_tool_refuses_is_not_shown_as_paid(page, server):
    page.goto("/tickets/1")
    say(page, "Refund order 1001")
    with closing(sqlite3.connect(server[1])) as database, database:
        database.execute("UPDATE orders SET paid_cents = 100 WHERE id = 1001")
    page.goto("/inbox")
    button(page, "Approve").click()
    expect(page.locator(".denied")).to_have_text(
        "Refund of $24.00 for order 1001 approved, but not paid"
    )
    expect(last_reply(page)).to_have_text("Order 1001 has $1.00 left to refund.")
    expect(page.locator(".approved")).to_have_count(0)


def test_asking_for_news_of_a_refund_files_no_second(page):
    news = "Any news on my refund of $10 for order 1003?"
    page.goto("/tickets/2")
    say(page, "Refund $10 of order 1003")
    say(page, news)
    expect(last_reply(page)).to_contain_text("A refund is waiting for approval.")
    with use_model(Ticket, ScriptedModel(call("refund", order_id=1003, cents=3900, reason=news))):
        say(page, news)  # as a real model might take it
    page.goto("/inbox")
    expect(page.locator(".refund")).to_have_count(1)
    button(page, "Approve").click()
    expect(last_reply(page)).to_have_text("Refunded $10.00 for order 1003.")
    say(page, news)
    expect(last_reply(page)).to_contain_text("So far $10.00 has been refunded.")
    paid = ["Refund of $10.00 for order 1003 paid", "$10.00 refunded"]
    expect(page.locator(".approved")).to_have_text(paid)
    expect(page.locator(".waiting")).to_have_count(0)


def test_a_hung_model_is_stopped_from_the_page_and_asked_again(page, model):
    page.goto("/tickets/1")
    model.gate.clear()
    send(page, "Hello")
    expect(page.locator(".writing")).to_have_text("You")
    button(page, "Stop").click()
    expect(lines(page)).to_have_text(["Hello", "You", "This reply was not finished."])
    expect(page.get_by_label("Message")).to_be_focused()
    model.gate.set()
    button(page, "Regenerate").click()
    expect(lines(page)).to_have_text(["Hello", echoed("Hello")])


def test_a_reply_that_failed_says_so_in_the_desks_words_and_is_tried_again(page):
    page.goto("/tickets/1")
    with use_model(Ticket, ScriptedModel(RuntimeError("a secret"))):
        say(page, "Hello")
    expect(lines(page)).to_have_text(["Hello", "The assistant could not answer this."])
    button(page, "Try again").click()
    expect(lines(page)).to_have_text(["Hello", echoed("Hello")])
    with use_model(Ticket, ScriptedModel(RuntimeError("a secret"))):
        button(page, "Regenerate").click()
        expect(page.get_by_role("alert")).to_have_text("No new reply came, so the old one stays.")
    expect(lines(page)).to_have_text(["Hello", echoed("Hello")])


def test_a_thumb_is_stored_and_can_be_taken_back(page):
    page.goto("/tickets/1")
    say(page, "Hello")
    for name, pressed in [
        ("Helpful", ["Helpful"]),
        *[("Not helpful", p) for p in (["Not helpful"], [])],
    ]:
        button(page, name).click()
        expect(page.get_by_role("button", pressed=True)).to_have_text(pressed)
        expect(button(page, name)).to_be_focused()
        page.reload()
        expect(button(page, "Regenerate")).to_be_visible()
        expect(page.get_by_role("button", pressed=True)).to_have_text(pressed)


def test_a_message_that_did_not_arrive_is_given_back_and_one_that_did_is_not(page):
    page.goto("/tickets/1")
    page.route("**/chat/", lambda route: route.abort(), times=1)
    send(page, "Hello")
    expect(page.get_by_role("alert")).to_have_text("That did not arrive. Send it again.")
    expect(page.get_by_label("Message")).to_have_value("Hello")
    expect(lines(page)).to_have_count(0)

    page.route("**/chat/", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.press("Enter")
    expect(lines(page)).to_have_text(["Hello", echoed("Hello")])
    expect(page.get_by_label("Message")).to_have_value("")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_page_can_be_used_by_keyboard_and_screen_reader(page):
    page.goto("/tickets/1")
    box = page.get_by_label("Message")
    box.fill("Hello")
    button(page, "Send").click()
    expect(page.locator("[role=log][aria-live=polite] .assistant:not([aria-hidden])")).to_have_text(
        echoed("Hello")
    )
    expect(box).to_be_focused()

    page.keyboard.insert_text("x" * 4001)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("4,001 characters")
    expect(box).to_have_value("x" * 4001)
    say(page, "€" * 3998 + "\n€")
    expect(page.locator(".user").last).to_have_text("€" * 3998 + "\n€")

    page.goto("/")
    for subject in ("   ", "x" * 101):
        page.get_by_label("Subject").first.focus()
        page.keyboard.insert_text(subject)
        button(page, "New ticket").first.click()
        expect(page.locator("input:user-invalid")).to_have_value(re.compile(f"{subject}$"))


def test_a_phone_has_everything_on_its_screen(page, request):
    size = page.viewport_size
    request.addfinalizer(lambda: page.set_viewport_size(size))
    page.set_viewport_size({"width": 390, "height": 664})
    page.goto("/")
    page.get_by_label("Subject").first.fill("A long subject " * 6)
    button(page, "New ticket").first.click()
    for text in ("Hello " * 100, "Refund order 1001"):
        say(page, text)
    for seen in (page.get_by_label("Message"), button(page, "Send"), lines(page).last):
        expect(seen).to_be_in_viewport(ratio=1)
    for path in ("/tickets/4", "/", "/inbox", "/costs"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator("tfoot td").last).to_be_in_viewport(ratio=1)


def test_the_stand_in_takes_an_order_for_an_answer(page):
    page.goto("/tickets/3")
    say(page, "I don't want a refund for order 1006")
    say(page, "I want a refund of 5 dollars")
    expect(last_reply(page)).to_contain_text("Which order should I refund?")
    say(page, "1006")
    expect(lines(page).last).to_have_text("Refund of $5.00 for order 1006 is waiting for approval")
    say(page, "Refund $1,000 of order 1005")
    expect(lines(page).nth(-2)).to_have_text("Refund of $1,000.00 for order 1005 not paid")
    say(page, "Refund $5.5 of order 1005")
    expect(lines(page).last).to_have_text("Refund of $5.50 for order 1005 is waiting for approval")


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
    model.gate.set()
    expect(last_reply(page)).to_have_text(f"You wrote “{HTML}”. {HELP}")
    shows_it(".assistant")

    say(page, f"My motto is {HTML}")
    shows_it("#facts")
    say(page, f"Refund $5 of order 1001 {HTML}")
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
    expect(page.locator(".approved")).to_have_text(
        ["Refund of $5.00 for order 1001 paid", "$5.00 refunded"]
    )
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
    expect(page.locator(".denied")).to_have_text("Refund of $24.00 for order 1001 denied")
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


def test_costs_count_every_request_that_was_paid_for(page):
    page.goto("/costs")
    expect(page.locator("main")).to_contain_text("No one has written yet.")
    page.goto("/tickets/1")
    say(page, "My city is Porto")
    page.goto("/tickets/2")
    blocked = ModelResponse([TextPart("No")], finish_reason="content_filter")
    with use_model(Ticket, ScriptedModel(default=lambda _: blocked, cost="0.002")) as model:
        say(page, "Hello")  # which leaves no message
    page.get_by_role("link", name="Costs").click()
    tokens, paid = re.compile(r"^[1-9]\d*$"), len(model.requests)
    expect(page.locator("td")).to_have_text(
        [
            *("Ada Example", "2", tokens, tokens, "$0.0040"),
            *("Bo Sample", str(paid), tokens, tokens, f"${0.002 * paid:.4f}"),
            *("Total", f"${0.004 + 0.002 * paid:.4f}"),
        ]
    )
