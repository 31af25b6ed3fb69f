"""Headless Chromium, kept from the network."""

import os
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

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

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def chromium():
    """Playwright keeps an event loop running in this thread, so it must not outlive a module."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM.require(), args=FLAGS, chromium_sandbox=os.geteuid() != 0
        )


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@contextmanager
def tab_of(browser, address):
    """Gives a page, and a list of its script errors, dialogs, and all that its policy blocked."""
    size, surprises = {"width": 800, "height": 500}, []
    context = browser.new_context(base_url=address, viewport=size, reduced_motion="reduce")
    context.on("weberror", lambda failure: surprises.append(failure.error))
    context.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    context.on("console", lambda line: "Content Security" in line.text and surprises.append(line))
    # The desk's page looks for news once a second, which a test need not wait out.
    context.add_init_script("""
        const later = setTimeout;
        window.setTimeout = (work, ms) => later(work, ms === 1000 ? 200 : ms);
    """)
    yield context.new_page(), surprises
    context.close()


# The support desk's page.


def lines(page):
    return page.locator("#thread > li:not(.actions)")


def last_reply(page):
    return page.locator("#thread .assistant:not(.writing)").last


def send(page, text):
    page.wait_for_selector("#thread:not([aria-busy])", state="attached")
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def say(page, text):
    """Send it, and wait until its turn has ended."""
    send(page, text)
    # Unlike expect(), which backs off, this looks at every frame.
    page.wait_for_function(
        "() => document.querySelector('#thread > :last-child:not(.user, .writing, .status)')"
        " && document.querySelector('[name=stop]').hidden"
    )
