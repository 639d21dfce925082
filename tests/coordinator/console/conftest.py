"""A browser, signed in."""

import os
import shutil
from contextlib import suppress

import pytest
from playwright.sync_api import sync_playwright

from polystate_core.errors import Refused
from tests.support.pages import MARKUP


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Install Chromium, or name it in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def sign_in(browser):
    """Each call is another person's browser."""
    contexts, troubles = [], []

    def signed_in(coordinator, token=None, *, url=None):
        url = url or coordinator.url
        contexts.append(context := browser.new_context(base_url=f"{url}/console/states/prod/"))
        context.on(
            "console", lambda message: "Content Security" in message.text and troubles.append(message.text)
        )
        context.on("request", lambda request: request.url.startswith(url) or troubles.append(request.url))
        context.on("response", lambda reply: reply.status >= 500 and troubles.append(reply.url))
        page = context.new_page()
        page.goto(url)
        page.get_by_label("Token").fill(token or coordinator.admin_token)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        return page

    yield signed_in
    for context in contexts:
        context.close()
    assert troubles == []


@pytest.fixture
def disputed(prod):
    prod.project("proxy").apply({"module.proxy": 3})
    with suppress(Refused):
        prod.project("nexus", origin={"branch": MARKUP, "ci_url": "javascript:alert(1)"}).register(
            ["module.proxy"]
        )
    return prod


@pytest.fixture
def busy(prod):
    from tests.support.scenes import fill

    return fill(prod)
