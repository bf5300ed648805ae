"""What the console says of deliveries is what happened to them."""

import pytest
from playwright.async_api import expect

from mcp_hooks.events.callers import OPERATOR
from tests.support import eventually
from tests.support.console import TOKENS, console, fits
from tests.support.project import call, webhook

pytestmark = pytest.mark.anyio


async def open_latest_delivery(tab, subscription):
    await tab.goto(f"{tab.home}subscriptions/{subscription}")
    await expect(tab.locator("tbody .pill").first).to_have_text("delivered")
    await tab.locator("td.lead a").first.click()


async def test_a_body_that_was_not_sent_says_so_and_every_kind_of_subscription_is_listed(
    project, page, screen, receiver
):
    webhooks = [
        webhook(receiver, "test.*"),
        webhook(receiver, "test.*", name="shaped", template={"key": "${SHAPE_KEY:-a-credential}"}),
        {"name": "script", "command": ["true"], "events": "test.*"},
    ]
    settings = {"webhooks": webhooks, "sources": {"ci": {"format": "github", "secret": "the-secret-of-ci"}}}
    async with console(project, page, screen, settings) as (hooks, tab), project.client() as agent:
        await call(agent, "memory_subscribe", events="review.done")
        await hooks.emit("test.tick")
        await tab.goto(f"{tab.home}subscriptions")
        for text in ("conversation", "command true", "/sources/ci"):
            await expect(tab.locator("main")).to_contain_text(text)
        assert await fits(tab) and "the-secret-of-ci" not in await tab.content()
        await open_latest_delivery(tab, "script")
        await expect(tab.get_by_text("Taken")).to_be_visible()
        await open_latest_delivery(tab, "shaped")
        await expect(tab.locator("#body")).to_contain_text("This is not what is sent")
        await open_latest_delivery(tab, "audit")
        await expect(tab.locator("#body pre")).to_contain_text(receiver.of("test.tick")[0].body["id"])
        await expect(tab.locator(".body-note")).to_have_count(0)
        project.configure(http={"tokens": TOKENS}, webhooks=[webhook(receiver, "test.*", format="slack")])
        await expect(tab.locator("#body")).to_contain_text("This may not be what was sent")
        assert await fits(tab)


async def test_failures_can_be_resumed_searched_purged_and_cleared(project, page, screen, receivers):
    slow, dead = receivers(lambda post: 500), receivers(lambda post: 500)
    webhooks = [webhook(slow, "test.*", retry_schedule=[3600]), webhook(dead, "test.*", name="dead", retry_schedule=[])]
    async with console(project, page, screen, {"webhooks": webhooks}) as (hooks, tab):
        for word in ("apple", "pear"):
            await hooks.emit("test.tick", word=word)

        async def have_all_failed():
            return [each["failure_count"] for each in await hooks.subscriptions.list(OPERATOR)] == [2, 2]

        await eventually(have_all_failed)
        await tab.goto(f"{tab.home}subscriptions/audit")
        await tab.get_by_role("button", name="Pause").dblclick()
        await expect(tab.get_by_role("status")).to_contain_text("Paused.")
        slow.answer = lambda post: 200
        await tab.get_by_role("button", name="Resume").press("Enter")
        await slow.wait(4)

        await tab.goto(f"{tab.home}dlq?q=PEAR")
        await expect(tab.locator("#letters mark")).to_have_text(["pear"])
        assert await fits(tab)
        await tab.locator("#letters td.lead a").click()
        await tab.get_by_role("button", name="Purge").press("Enter")
        await expect(tab.locator("h1 .pill")).to_have_text("purged")
        await tab.goto(f"{tab.home}subscriptions/dead")
        await expect(tab.locator("tbody .pill")).to_have_text(["purged", "failed"])
        await tab.goto(f"{tab.home}events")
        await expect(tab.locator("tbody .pill", has_text="purged")).to_have_count(1)

        await hooks.subscriptions.update(OPERATOR, "audit", paused=True)
        await hooks.emit("test.tick")
        project.configure(http={"tokens": TOKENS})
        await tab.goto(tab.home)
        await tab.locator("#attention li", has_text="audit").get_by_role("link", name="Remove…").click()
        await tab.get_by_role("button", name="Remove").press("Enter")
        await expect(tab.get_by_role("status")).to_contain_text("Removed.")
        await tab.goto(tab.home)
        await expect(tab.locator("#attention")).not_to_contain_text("audit")


async def test_logging_out_works_while_the_database_is_locked_and_ends_a_copy_of_the_cookie(project, page):
    async with console(project, page, "phone", {}) as (_, tab):
        cookies = await tab.context.cookies()
        with project.sqlite() as other:
            other.execute("BEGIN IMMEDIATE")
            await tab.get_by_role("button", name="Log out").press("Enter")
            await expect(tab.get_by_role("heading", name="Log in")).to_be_visible()
            await tab.context.add_cookies(cookies)
            await tab.goto(tab.home)
            await expect(tab.get_by_role("heading", name="Log in")).to_be_visible()
