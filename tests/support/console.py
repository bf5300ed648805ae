"""A real browser on the console."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright

from tests.support.project import missing, plain

TOKENS = {"ann": {"token": "ann-token"}, "ops": {"token": "ops-token", "admin": True}}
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
