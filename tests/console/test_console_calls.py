"""The console's overview, and its pages of calls and conversations, in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support import eventually
from tests.support.console import HTML, TOKENS
from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

RULES = [
    {"name": "no-env", "tool": "p_env", "action": "deny"},
    {"name": "marks", "tool": "p_mark", "action": "require_approval"},
]
ODD_CALLER = "bot #2 & co"
ORDINARY_CALLS = 50


async def test_an_operator_finds_out_what_agents_did_at_desktop_and_phone_width(project, receivers, page):
    project.configure(
        http={"tokens": TOKENS | {ODD_CALLER: {"token": "bot-token"}}},
        servers={"p": plain()},
        permissions={"rules": RULES},
        results={"record": ["p_mark"]},
        webhooks=[webhook(receivers(lambda post: 503), "approval_requested", retry_schedule=[])],
    )
    async with (
        project.http() as server,
        server.client("ann-token") as ann,
        server.client("bot-token") as bot,
        project.hooks(deliver=False) as hooks,
    ):
        home = f"{server.url}/console/"
        await page.goto(home)
        await page.locator("[name=token]").fill("ops-token")
        await page.get_by_role("button", name="Log in").click()
        await expect(page.get_by_role("heading", name="No calls yet")).to_be_visible()
        await expect(page.get_by_text("Nothing needs attention")).to_be_visible()

        await asyncio.gather(*(call(bot, "p_echo", n=n) for n in range(ORDINARY_CALLS)))
        await call(ann, "p_echo", path="C:\\Temp\\Отчёт.txt")
        await refusal(ann, "p_fail", html=HTML)
        await asyncio.gather(ann.call_tool("p_env", {}), return_exceptions=True)
        await asyncio.gather(bot.call_tool(HTML, {HTML: HTML}), return_exceptions=True)
        held = asyncio.create_task(call(ann, "p_mark", mark="marks", content=f"first line\n{HTML}"))
        request = (await eventually(hooks.approvals.pending))[0]
        await eventually(lambda: _has_dead_letter(hooks))
        await page.reload()
        attention = page.locator("#attention li")
        await expect(attention).to_contain_text(["ann wants to call p_mark", "audit", "1 delivery failed"])
        await attention.get_by_role("link", name="Decide").click()
        await expect(page).to_have_url(f"{home}approvals/{request['id']}")

        await page.goto(f"{home}calls?tool=p_mark")
        await expect(page.locator("tbody tr")).to_contain_text(["waiting"])
        await hooks.approvals.decide(request["id"], approve=True, by="ops")
        await held
        await expect(page.locator("tbody tr")).to_contain_text(["approved"])

        for width in (1280, 375):
            await page.set_viewport_size({"width": width, "height": 800})
            await _check_that_each_figure_leads_to_its_calls(page, home)
            await _check_filters_and_paging(page, home)
            await _check_a_call_and_its_conversation(page, home)
        for path in ("calls/none", "conversations/none"):
            assert (await page.goto(home + path)).status == 404


async def _has_dead_letter(hooks):
    return (await hooks.history.events(types=["delivery_failed"]))[0]


async def _check_fit_and_that_html_is_text(tab):
    assert await tab.locator("main img, main script").count() == 0
    assert await tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"], tab.url


async def _check_that_each_figure_leads_to_its_calls(tab, home):
    await tab.goto(home)
    await _check_fit_and_that_html_is_text(tab)
    await expect(tab.locator("#figures b")).to_have_text(["55", "2", "1", "0"])
    await expect(tab.locator(".busiest li").first).to_have_text(re.compile(r"p_echo\s+51"))
    links = [tab.get_by_role("link", name=name) for name in ("Failed 2", "Denied 1")]
    links.append(tab.locator(".busiest a", has_text="p_fail"))
    addresses = [await link.evaluate("link => link.href") for link in links]
    for address, tools in zip(addresses, [[HTML, "p_fail"], ["p_env"], ["p_fail"]], strict=True):
        await tab.goto(address)
        await expect(tab.locator("td.lead")).to_have_text(tools)
        await _check_fit_and_that_html_is_text(tab)


async def _check_filters_and_paging(tab, home):
    rows = tab.locator("tbody tr")
    await tab.goto(f"{home}calls")
    await tab.get_by_role("link", name=ODD_CALLER).first.click()
    await expect(rows).to_have_count(50)
    await tab.get_by_role("link", name="Older calls").click()
    await expect(rows).to_have_count(1)
    await expect(tab.get_by_label("Caller")).to_have_value(ODD_CALLER)

    await tab.get_by_label("Caller").fill("ann")
    await tab.get_by_label("Search").fill("temp\\ОТЧЁТ")
    await tab.get_by_label("Since").fill("<b>soon</b>")
    await tab.get_by_label("Since").press("Enter")
    await expect(tab.get_by_text("Since '<b>soon</b>' is not a time")).to_be_visible()
    await tab.get_by_label("Since").fill("1h")
    await tab.get_by_label("Since").press("Enter")
    await expect(rows).to_contain_text(["Отчёт.txt"])
    await expect(rows).to_have_count(1)
    assert "caller=ann" in tab.url

    for query, sentence in [
        ("since=1h&until=2h", "Since is later than Until"),
        ("decision=maybe", "approved"),
        ("failed=no", "takes failed=1"),
        ("cursor=x", "Go to the first page"),
    ]:
        await tab.goto(f"{home}calls?tool=p_*&{query}")
        await expect(tab.locator("main .notice.bad")).to_contain_text(sentence)
        await expect(tab.get_by_label("Tool")).to_have_value("p_*")


async def _check_a_call_and_its_conversation(tab, home):
    await tab.goto(f"{home}calls?decision=approved")
    await tab.get_by_role("link", name="p_mark").click()
    await expect(tab.get_by_label("Arguments").locator(".lines > span")).to_have_text(["first line", HTML])
    await expect(tab.locator("#decision")).to_contain_text("marks")
    await expect(tab.locator("#approval")).to_contain_text("ops")
    await expect(tab.get_by_label("Result")).to_contain_text("onerror")
    events = ["tool_call", "approval_requested", "approval_granted", "tool_result"]
    await expect(tab.locator("#events a")).to_have_text(events)
    assert (await tab.request.get(await tab.locator("#events a").last.evaluate("link => link.href"))).ok
    await _check_fit_and_that_html_is_text(tab)

    await tab.get_by_role("link", name="Whole conversation").click()
    await expect(tab.locator(".timeline a")).to_have_text(["p_echo", "p_fail", "p_env", "p_mark"])
    await _check_fit_and_that_html_is_text(tab)
    await tab.get_by_role("link", name="Newest first").click()
    await expect(tab.locator(".timeline a")).to_have_text(["p_mark", "p_env", "p_fail", "p_echo"])
