"""What tests do on the console's pages."""

import html
import re
from contextlib import suppress

import requests

from polystate_core.errors import Refused

MARKUP = '<img src=x onerror="document.title=1">'
SHARED = {"shares": {"module.base": ["*"]}}


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def follow(page, name):
    press(page, name, "link")


def text(page, selector="main"):
    return " ".join(page.locator(selector).first.inner_text().split())


def ask(project, *addresses):
    """A request that is refused, and so opens conflicts."""
    with suppress(Refused):
        project.register(addresses)


def publish(platform, value="1", **more):
    platform.apply({"module.base": 1}, exports={"module.base": {"id": value}}, **(SHARED | more))


class Visitor:
    """A sign-in with no browser."""

    def __init__(self, url, token):
        self.url, self.http = url, requests.Session()
        self.post("/console/sign-in", self.form("/console/sign-in") | {"token": token})

    def get(self, path):
        return self.http.get(self.url + path)

    def post(self, path, fields):
        return self.http.post(self.url + path, fields)

    def form(self, path):
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', self.get(path).text)
        return {name: html.unescape(value) for name, value in hidden}

    def crawl(self, start, most=300):
        """The replies of all pages that links lead to."""
        pages, waiting = {}, [start]
        while waiting and len(pages) < most:
            if (path := waiting.pop(0)) not in pages:
                pages[path] = self.get(path)
                waiting += map(html.unescape, re.findall(r'href="(/console/[^"#]*)', pages[path].text))
        return pages
