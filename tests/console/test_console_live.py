"""Live pages, once-only forms, dead letters, subscriptions and login, in Chromium at desktop and phone width."""

import asyncio
import re
from contextlib import asynccontextmanager

import httpx2
import pytest
from playwright.async_api import expect

from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.subscriptions.options import Options
from tests.support import eventually
from tests.support.console import GATED
from tests.support.project import webhook

pytestmark = pytest.mark.anyio

WIDTHS = (1280, 375)
ODD_NAMES = ("slack #alerts", "a?b=%2F&c", "x/../y/", "..", "ü/pause")


@pytest.fixture
async def tab(page):
    """A page with room for a second one in its context, and whose pauses between updates and clicks are short."""
    context = await page.context.browser.new_context()
    await context.add_init_script(
        "const wait = setTimeout; setTimeout = (run, ms) => wait(run, ms < 9000 ? ms / 8 : ms)"
    )
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))
    yield await context.new_page()
    assert errors == []


@asynccontextmanager
async def logged_in(project, tab):
    async with project.listening("console", "--port", "0") as console:
        console.link = re.search(r"Console at (\S+)", console.stderr)[1]
        console.home = f"{console.url}/console/"
        await tab.goto(console.link)
        yield console


async def resize(tab, width):
    await tab.set_viewport_size({"width": width, "height": 800})


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def press(tab, name, answer):
    await button(tab, name).first.click()
    await expect(tab.get_by_role("status")).to_contain_text(answer)


async def shows(tab, text):
    await expect(tab.get_by_text(text).first).to_be_visible()
    assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_a_dead_letter_is_sent_once_from_a_stale_tab_or_by_a_double_click(project, receivers, tab):
    receiver = receivers(lambda post: 500)
    project.configure(webhooks=[webhook(receiver, "test.tick", retry_schedule=[])])
    await project.emit(60)
    receiver.answer = lambda post: 200
    async with logged_in(project, tab) as console, project.hooks(deliver=False) as hooks:

        async def has_settled(dead):
            return await hooks.deliveries.counts(OPERATOR) == (0, dead)

        dead = 60
        for width in WIDTHS:
            sent = len(receiver.posts)
            await resize(tab, width)
            stale = await (await tab.context.browser.new_context(java_script_enabled=False)).new_page()
            await resize(stale, width)
            await stale.goto(console.link)
            await stale.goto(f"{console.home}dlq")
            await tab.goto(f"{console.home}dlq")
            await button(tab, "Redeliver").first.dblclick()
            await expect(tab.get_by_role("status")).to_have_text("Queued 1 delivery.")
            await eventually(lambda: has_settled(dead - 1))  # noqa: B023
            await press(stale, "Redeliver", "already delivered")

            # Without the script, it is the server that refuses a form's second sending.
            form = stale.locator("tbody form").first
            fields = {
                await each.get_attribute("name"): await each.input_value() for each in await form.locator("input").all()
            }
            for answer in ("Queued 1 delivery", "already sent"):
                assert (
                    answer
                    in await (
                        await stale.request.post(console.url + await form.get_attribute("action"), form=fields)
                    ).text()
                )
            dead -= 2
            await eventually(lambda: has_settled(dead))  # noqa: B023
            assert len(receiver.posts) == sent + 2

            # A row that goes keeps its place under the pointer, and so does a row below one that goes.
            await tab.goto(f"{console.home}dlq")
            rows = tab.locator("tbody tr")
            first, second = [int(await rows.nth(n).get_attribute("data-key")) for n in (0, 1)]
            pointed = button(tab.locator(f"[data-key='{second}']"), "Redeliver")
            await pointed.hover()
            await pointed.focus()
            place = await pointed.bounding_box()
            await hooks.deliveries.purge(OPERATOR, ids=[first])
            await expect(tab.locator(f"[data-key='{first}']")).to_have_count(0)
            await expect(pointed).to_be_focused()
            await hooks.deliveries.purge(OPERATOR, ids=[second])
            await expect(tab.locator("tr[data-gone]")).to_have_count(1)
            assert await pointed.bounding_box() == pytest.approx(place, abs=2)
            await tab.mouse.move(0, 0)
            await expect(pointed).to_have_count(0)
            dead -= 2

            # Clearing the last page shows the page before.
            await tab.goto(f"{console.home}dlq?cursor={59 if width == WIDTHS[0] else 58}")
            await expect(rows).to_have_count(1)
            await press(tab, "Redeliver", "Queued")
            await expect(tab.locator("#letters tbody tr")).to_have_count(50)
            dead -= 1
            await eventually(lambda: has_settled(dead))  # noqa: B023


async def test_the_second_click_of_a_double_click_misses_the_page_that_the_first_one_loaded(project, receiver, page):
    project.configure(webhooks=[webhook(receiver)])
    async with logged_in(project, page) as console:
        # The clock stands still, so the second click comes in time however slow the machine is.
        await page.clock.install(time=0)
        await page.clock.pause_at(3600)
        for width in WIDTHS:
            await resize(page, width)
            await page.goto(f"{console.home}subscriptions/audit")
            test = button(page, "Send a test")
            # After the first press every page has a notice, so the next page's button is where the click was.
            for _ in range(2):
                await page.clock.run_for(700)
                async with page.expect_navigation():
                    await test.click()
            await page.evaluate("addEventListener('submit', () => window.wasSent = true)")
            await test.click(force=True)
            assert await page.evaluate("window.wasSent") is None
            await expect(test).to_be_disabled()
            await page.clock.run_for(700)
            await expect(test).to_be_enabled()
        assert len(receiver.posts) == 4


async def test_redeliver_all_asks_spares_busy_receivers_and_is_followed(project, receivers, tab):
    failing, busy = receivers(lambda post: 500), receivers(lambda post: (429, None, {"Retry-After": "600"}))
    targets = {"failing": failing, "busy": busy, "resting": receivers(lambda post: 404)}
    project.configure(
        webhooks=[webhook(each, "test.tick", name=name, retry_schedule=[]) for name, each in targets.items()]
    )
    async with logged_in(project, tab) as console, project.hooks(deliver=False) as hooks:
        for width in WIDTHS:
            await resize(tab, width)
            failing.answer = lambda post: 500
            await hooks.subscriptions.update(OPERATOR, "resting", paused=False)
            await hooks.emit("test.tick")
            await tab.goto(f"{console.home}dlq")
            resting = 1 if width == WIDTHS[0] else 2
            await shows(tab, f"{2 + resting} dead letters in 3 subscriptions")
            await tab.locator("summary").click()
            await hooks.subscriptions.update(OPERATOR, "resting", paused=True)
            await shows(tab, "Nothing will be sent while it is paused")
            await expect(tab.locator("#causes")).not_to_contain_text("http-404")

            sent, asked = len(failing.posts), len(busy.posts)
            await button(tab, "Redeliver all…").click()
            await shows(tab, f"Redeliver {1 + resting} dead letters?")
            await shows(tab, "busy is left out")
            assert len(failing.posts) == sent
            await press(tab, "Redeliver", "Nothing will be sent to resting while it is paused")
            await shows(tab, "still on the way")
            await failing.wait(sent + 1)
            await expect(tab.locator("#letters").get_by_role("link", name="failing")).to_be_visible()
            assert len(busy.posts) == asked

            await button(tab, "Purge all…").click()
            await shows(tab, "Purge 2 dead letters?")
            await press(tab, "Purge", "Purged 2 dead letters.")
            await expect(tab.get_by_text("No dead letters")).to_have_count(0)


async def test_sixty_subscriptions_with_odd_names_can_be_told_apart_and_used(project, receivers, tab):
    bad, good = receivers(lambda post: 500), receivers()
    names = [f"a-long-name-that-all-of-these-subscriptions-share-{n:02}" for n in range(53)]
    subscribers = [webhook(bad, "test.tick", name=name, retry_schedule=[]) for name in names]
    subscribers += [webhook(good, "tool_call", name=name) for name in (*ODD_NAMES, "0-new")]
    project.configure(webhooks=[*subscribers, webhook(bad, "test.tick", name="0-held", retry_schedule=[])])
    await project.emit(2)
    project.configure(webhooks=subscribers)
    async with logged_in(project, tab) as console:
        for width in WIDTHS:
            await resize(tab, width)
            await tab.goto(f"{console.home}dlq")
            await expect(tab.locator("#letters tbody tr").first).to_be_in_viewport()
            await tab.goto(f"{console.home}dlq?subscription=0-held")
            await press(tab, "Redeliver", "while it is held")
            await tab.goto(console.home)
            await expect(tab.locator("#attention")).to_contain_text("0-held")
            await tab.goto(f"{console.home}subscriptions")
            await expect(tab.locator("tbody .pill").nth(53)).to_have_text(re.compile("failing|held|paused"))
            assert await tab.get_by_role("link", name=names[0]).evaluate("link => link.scrollWidth <= link.clientWidth")
            await tab.get_by_label("Search").fill("0-NEW")
            await button(tab, "Filter").click()
            await expect(tab.locator("tbody .pill")).to_have_text(["untested"])
            await shows(tab, "send a test")
            for name in ODD_NAMES:
                await tab.goto(f"{console.home}subscriptions")
                await tab.get_by_role("link", name=name, exact=True).click()
                await press(tab, *(("Pause", "Paused") if width == WIDTHS[0] else ("Resume", "Resumed")))
                await expect(tab.get_by_role("heading", level=1)).to_contain_text(name)


async def test_a_held_subscription_is_allowed_and_removed_and_its_deliveries_stay_on_record(project, receiver, tab):
    ann, options = Caller("ann", project="/code/<b>shop"), Options(events="*")
    async with logged_in(project, tab) as console, project.hooks(deliver=False) as hooks:
        await hooks.subscriptions.remove(
            OPERATOR, (await hooks.subscriptions.create(ann, receiver.url, None, options))["id"]
        )
        for sent, width in enumerate(WIDTHS, 1):
            await resize(tab, width)
            await hooks.subscriptions.create(ann, receiver.url, None, options)
            await hooks.emit("test.tick")
            await tab.goto(f"{console.home}subscriptions")
            await shows(tab, "by ann in /code/<b>shop")
            await tab.goto(console.home)
            await tab.get_by_role("link", name="Decide", exact=True).click()
            await press(tab, "Allow", "Allowed.")
            event = (await receiver.wait(sent, "test.tick"))[-1].body["id"]
            await button(tab, "Remove…").click()
            await press(tab, "Remove", "Removed.")
            await expect(tab.get_by_role("heading", level=1)).to_contain_text("ended")
            await tab.goto(f"{console.home}events/{event}")
            await expect(tab.locator("tbody .pill")).to_have_text(["delivered"])
            await tab.locator("tbody a").first.click()
            await shows(tab, f"http://127.0.0.1:{receiver.port}")


async def test_a_page_follows_requests_and_says_when_its_session_or_server_has_gone(project, tab):
    project.configure(**GATED)
    async with project.client() as client, project.hooks(deliver=False) as hooks:
        async with logged_in(project, tab) as console, project.listening("console", "--port", "0") as other:
            for width in WIDTHS:
                await resize(tab, width)
                await tab.goto(f"{console.home}events")
                await tab.get_by_label("Search").fill("half a thou")
                held = asyncio.create_task(client.call_tool("p_mark", {"mark": f"marks-{width}"}))
                await expect(tab).to_have_title("(1) Events · mcp-hooks")
                await expect(tab.get_by_label("Search")).to_have_value("half a thou")
                await expect(tab.get_by_label("Search")).to_be_focused()
                request = (await hooks.approvals.pending())[0]["id"]
                # Headless Chromium has no background tabs.
                await tab.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
                await hooks.approvals.decide(request, approve=False, by="ops")
                await held
                await expect(tab).to_have_title("Events · mcp-hooks")

                cookies = {cookie["name"]: cookie["value"] for cookie in await tab.context.cookies()}
                async with httpx2.AsyncClient(base_url=other.url, cookies=cookies) as copy:
                    assert (await copy.get("/console/dlq")).status_code == 200
                    second = await tab.context.new_page()
                    await second.goto(console.home)
                    await button(second, "Log out").click()
                    await shows(tab, "Your session has ended")
                    assert (await copy.get("/console/dlq")).status_code == 303
                await second.goto(f"{console.home}approvals/{request}")
                await second.goto(console.link)
                assert second.url == f"{console.home}approvals/{request}"
                await second.close()
                await expect(tab.get_by_text("not updating")).to_be_hidden()
        for width in WIDTHS:
            await resize(tab, width)
            await shows(tab, "does not answer")
            await expect(tab.locator("main")).not_to_contain_text("just now")
