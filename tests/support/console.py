"""A real browser on the console."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support import DEADLINE
from tests.support.project import missing, plain

TOKENS = {"ann": {"token": "ann-token"}, "ops": {"token": "ops-token", "admin": True}}
expect.set_options(timeout=DEADLINE * 1000)
HTML = '<img src=x onerror="document.title=1"></pre><script>document.title=1</script>{{ 7 * 7 }}'
GATED = {"servers": {"p": plain()}, "permissions": {"rules": {"p_mark": "require_approval"}}}


@pytest.fixture
async def page():
    browser_path = (
        os.environ.get("MCP_HOOKS_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    if not browser_path:
        missing("needs Chromium on PATH, or MCP_HOOKS_TEST_CHROMIUM")
    async with async_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(executable_path=browser_path, args=[only_loopback])
        page, complaints = await browser.new_page(), []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        yield page
        await browser.close()
    assert complaints == []


SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 700}}


async def logged_in(browser, url, token, screen, **options):
    """A page of a browser profile of its own, which has opened `url` and logged in there."""
    tab = await (await browser.new_context(viewport=SCREENS[screen], **options)).new_page()
    await tab.goto(url)
    await log_in(tab, token)
    return tab


async def log_in(tab, token):
    await tab.get_by_label("admin token").fill(token)
    await tab.get_by_role("button", name="Log in").click()
    await expect(tab.get_by_role("button", name="Log out")).to_be_visible()


async def fits(tab):
    return await tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"]


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@asynccontextmanager
async def console(project, page, screen, settings, **options):
    """Yields a runtime beside the console, and a tab on its overview."""
    project.configure(http={"tokens": TOKENS}, **settings)
    async with project.listening("console", "--port", "0") as server, project.hooks(deliver=False) as hooks:
        tab = await logged_in(page.context.browser, f"{server.url}/console/", "ops-token", screen, **options)
        tab.home = f"{server.url}/console/"
        yield hooks, tab
        assert "Traceback" not in server.stderr
