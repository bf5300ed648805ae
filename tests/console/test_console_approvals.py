"""Deciding requests in the console: in Chromium at desktop and phone width, behind a proxy, and as an approver."""

import asyncio
import re

import httpx2
import pytest
from playwright.async_api import expect

from mcp_hooks.console import areas
from tests.support import eventually
from tests.support.console import SCREENS, logged_in
from tests.support.nginx import free_port, tls_proxy
from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

TOKENS = {
    "bot": {"token": "bot-token"},
    "ops": {"token": "ops-token", "admin": True},
    "amy": {"token": "amy-token", "approver": True},
}
RULES = [{"name": "careful", "tool": ["p_mark", "p_fail"], "action": "require_approval", "reason": "It writes files."}]
GATED = {"servers": {"p": plain()}, "permissions": {"rules": RULES}}
NO_WAIT = {"wait_seconds": 0}


async def update(tab):
    """Have the page update now, as it does when its tab comes to the front, and not in two seconds."""
    await tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


class Agent:
    """A client whose calls need approval, and are answered at once that they must be repeated."""

    def __init__(self, client, approvals):
        self.client = client
        self.approvals = approvals

    async def ask(self, tool="p_mark", **arguments):
        await refusal(self.client, tool, **arguments)
        return next(each["id"] for each in await self.approvals.pending() if each["arguments"] == arguments)

    async def statuses(self, *ids):
        return [(await self.approvals.get(each))["status"] for each in ids]


async def check_the_list(agent, browser, url, screen):
    first, second, third = [await agent.ask(screen=screen, n=n) for n in range(3)]
    tab = await logged_in(browser, f"{url}/console/approvals", "ops-token", screen)
    await expect(tab).to_have_title(re.compile(r"^\(3\) Approvals"))

    # A request arrives while a reason is being typed, further down the page.
    await tab.locator(f"#request-{second}").get_by_label("Select").check()
    reason = tab.locator(f"#request-{third}").get_by_label("Reason")
    await reason.click()
    await tab.keyboard.type("wrong key: ")
    place = await reason.bounding_box()
    assert await tab.evaluate("scrollY") > 0
    late = await agent.ask(screen=screen, n=3)
    await expect(tab.locator(f"#request-{late}")).to_be_attached()
    await expect(tab).to_have_title(re.compile(r"^\(4\) Approvals"))
    await tab.keyboard.type("backups/prod.sql")
    await expect(reason).to_have_value("wrong key: backups/prod.sql")
    assert await reason.bounding_box() == place

    # Only what was ticked is approved, and the tick has outlasted the update.
    await tab.get_by_role("button", name="Approve selected").press("Enter")
    await expect(tab.get_by_role("status")).to_have_text("Approved 1 request.")
    assert await agent.statuses(first, second, third, late) == ["pending", "approved", "pending", "pending"]

    await reason.fill("wrong key: backups/prod.sql")
    await reason.press("Enter")
    await expect(tab.locator(f"#request-{third}")).to_contain_text("Reason: wrong key: backups/prod.sql")

    # A double click, and then a slow second click at the same spot, decide one request. Its card keeps its size.
    card = tab.locator(f"#request-{first}")
    approve = card.get_by_role("button", name="Approve")
    await approve.click(trial=True)
    box, height = await approve.bounding_box(), (await card.bounding_box())["height"]
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    await tab.mouse.dblclick(*spot)
    await expect(tab.get_by_role("status")).to_have_text("Approved. p_mark may run once.")
    await tab.mouse.click(*spot)
    assert (await card.bounding_box())["height"] == height
    assert await tab.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen]["width"]
    assert await agent.statuses(first, second, third, late) == ["approved", "approved", "denied", "pending"]
    await agent.approvals.decide(late, approve=False, by="test")
    await tab.context.close()


async def check_two_people(agent, browser, url, screen):
    await call(agent.client, "p_echo", note="an earlier call")
    arguments = {"screen": screen, "edits": [{"text": "one\n<b>two</b>\u202e"}]}
    request = await agent.ask(**arguments)
    address = f"{url}/console/approvals/{request}"
    # Without scripts, the second person's page is sure to be stale.
    admin, approver = await asyncio.gather(
        logged_in(browser, address, "ops-token", screen),
        logged_in(browser, address, "amy-token", screen, java_script_enabled=False),
    )
    await expect(admin).to_have_title(re.compile(r"Approve p_mark\?"))
    await expect(admin.get_by_label("Arguments").locator(".lines > span")).to_have_text(["one", "<b>two</b>U+202E"])
    await expect(admin.locator(".approval")).to_contain_text("careful: It writes files.")
    await expect(admin.locator(".earlier")).to_contain_text("an earlier call")
    await expect(approver.locator(".earlier")).to_contain_text("p_echo")
    assert "an earlier call" not in await approver.content()

    await admin.get_by_role("button", name="Approve").press("Enter")
    await expect(admin.locator(".outcome")).to_contain_text("waits for the agent to repeat the call")
    await approver.get_by_role("button", name="Deny").press("Enter")
    await expect(approver.get_by_role("status")).to_contain_text("already approved. First ops approved it.")
    assert await agent.statuses(request) == ["approved"]

    # Withdrawing is a decision of its own, which the first person's page follows with every step.
    await approver.get_by_role("button", name="Withdraw").press("Enter")
    await expect(approver.get_by_role("status")).to_contain_text("Withdrawn.")
    await update(admin)
    await expect(admin.locator("#steps li")).to_contain_text(["Requested", "Approved by ops", "Withdrawn by amy"])
    await expect(admin).to_have_title(re.compile("^p_mark: denied"))
    await approver.context.close()
    await check_a_grant(agent, admin, url, screen)
    await admin.context.close()


async def check_a_grant(agent, tab, url, screen):
    request = await agent.ask("p_fail", screen=screen)
    await tab.goto(f"{url}/console/approvals/{request}")
    await tab.get_by_role("button", name="Allow in this conversation").press("Enter")
    await expect(tab.locator("#grants")).to_contain_text("p_fail")
    for arguments in ({"screen": screen}, {"other": "arguments"}):
        assert (await refusal(agent.client, "p_fail", **arguments)).startswith("{")  # The tool's own answer.
    await update(tab)
    await expect(tab.locator(".outcome")).to_contain_text("The call failed")
    await tab.get_by_role("button", name="Revoke").press("Enter")
    await expect(tab.get_by_role("status")).to_contain_text("Revoked.")
    again = await agent.ask("p_fail", screen=screen)
    await tab.goto(f"{url}/console/approvals/{again}")
    await expect(tab.get_by_text("The same call already ran")).to_be_visible()
    await agent.approvals.decide(again, approve=False, by="test")


async def test_people_decide_only_what_they_saw_and_follow_it_to_the_end(project, page):
    project.configure(http={"tokens": TOKENS}, approvals=NO_WAIT, **GATED)
    async with project.http() as server, server.client("bot-token") as client, project.hooks(deliver=False) as hooks:
        for check in (check_the_list, check_two_people):
            for screen in SCREENS:
                await check(Agent(client, hooks.approvals), page.context.browser, server.url, screen)


@pytest.mark.parametrize("screen", SCREENS)
async def test_nothing_in_the_list_moves_under_a_reader(project, page, screen):
    project.configure(http={"tokens": TOKENS}, approvals=NO_WAIT, **GATED)
    async with project.http() as server, server.client("bot-token") as client, project.hooks(deliver=False) as hooks:
        agent = Agent(client, hooks.approvals)
        first, second, read, next_one = [await agent.ask(line=line) for line in ("a", "b", "rm dist", "rm photos")]
        tab = await logged_in(page.context.browser, f"{server.url}/console/approvals", "ops-token", screen)
        await tab.locator(f"#request-{second} button.primary").scroll_into_view_if_needed()

        async def places():
            cards = [tab.locator(f"#request-{each}") for each in (first, second, read, next_one)]
            return [await each.bounding_box() for each in (*cards, cards[2].locator("button.primary"))]

        before = await places()
        await hooks.approvals.decide(first, approve=False, by="someone else", reason="a long reason " * 60)
        await expect(tab.locator(f"#request-{first}")).to_contain_text("Denied by someone else")
        assert await places() == before

        # The decision is made to be long past, and a notice appears above the list.
        with project.sqlite() as database:
            database.execute('UPDATE approvals SET steps = replace(steps, \'"at": "20\', \'"at": "19\')')
        project.path.write_text("{")
        late = await agent.ask(line="late")
        await expect(tab.locator(f"#request-{late}")).to_be_attached()
        await expect(tab.get_by_role("alert").first).to_contain_text("not valid JSON")
        assert await places() == [pytest.approx(box, abs=1) for box in before]

        await tab.locator(f"#request-{second} button.primary").evaluate("button => button.click()")
        await expect(tab.get_by_role("status")).to_contain_text("Approved.")
        assert await places() == [pytest.approx(box, abs=1) for box in before]
        assert await agent.statuses(first, second, read, next_one) == ["denied", "approved", "pending", "pending"]


async def test_an_approver_follows_a_chats_link_through_a_tls_proxy_and_the_held_call_runs(project, receiver, page):
    port = free_port()
    public_url = f"https://127.0.0.1:{port}/team/hooks"
    http = {"tokens": TOKENS, "public_url": public_url}
    project.configure(http=http, webhooks=[webhook(receiver, "approval_requested")], **GATED)
    async with (
        project.http() as server,
        tls_proxy(project.folder, port=port, path="/team/hooks", upstream=server.url),
        server.client("bot-token") as client,
    ):
        held = asyncio.create_task(call(client, "p_mark", mark="marks"))
        link = (await receiver.wait())[0].data["approval_url"]
        tab = await logged_in(page.context.browser, link, "amy-token", "phone", ignore_https_errors=True)
        await expect(tab.get_by_text("waiting now")).to_be_visible()
        await tab.get_by_role("button", name="Approve").click()
        await held
        await expect(tab.locator(".outcome")).to_contain_text("The call ran and succeeded.")
        assert (project.folder / "marks").read_text() == "mark\n"
        assert tab.url == link and link.startswith(f"{public_url}/console/approvals/")
        assert {(each["secure"], each["path"]) for each in await tab.context.cookies()} == {
            (True, "/team/hooks/console")
        }
        loaded = await tab.evaluate(
            "performance.getEntriesByType('resource').map((each) => [each.name, each.responseStatus])"
        )
        assert loaded and all(name.startswith(public_url) and status == 200 for name, status in loaded)


def bearer(name):
    return {"Authorization": f"Bearer {name}-token"}


async def test_an_approver_token_reaches_the_approvals_and_nothing_else(project):
    settings = {"approvals": NO_WAIT, **GATED}
    project.configure(http={"tokens": TOKENS}, **settings)
    async with (
        project.http() as server,
        server.client("bot-token") as client,
        project.hooks(deliver=False) as hooks,
        httpx2.AsyncClient(base_url=server.url) as script,
        httpx2.AsyncClient(base_url=server.url) as person,
    ):
        await person.post("/console/login", data={"token": "amy-token"})
        assert (await person.get("/console/")).headers["location"] == "/console/approvals"
        csrf = re.search(r'name="csrf" value="([^"]+)', (await person.get("/console/approvals")).text)[1]
        for routes, method in ((areas.PAGES, "GET"), (areas.ACTIONS, "POST")):
            for route in (each for each in routes if each != "/" and not each.startswith("/approvals")):
                path = "/console" + re.sub(r"\{.*?\}", "1", route)
                assert (await script.request(method, path, headers=bearer("amy"))).status_code == 403, path
                assert (await person.request(method, path, data={"csrf": csrf})).status_code == 403, path
        for method, path in (("GET", "/metrics"), ("POST", "/mcp"), ("GET", "/mcp")):
            assert (await script.request(method, path, headers=bearer("amy"))).status_code == 403

        # A script approves several, and the history is paged.
        for n in range(53):
            await refusal(client, "p_mark", n=n)
        assert "3 more requests wait" in (await person.get("/console/approvals")).text
        *ids, last = [each["id"] for each in await hooks.approvals.pending()]
        done = await script.post("/console/approvals/approve", json={"ids": [*ids, "x"]}, headers=bearer("amy"))
        assert (done.json()["approved"], list(done.json()["refused"])) == (ids, ["x"])
        newest = (await person.get("/console/approvals")).text
        older = (await person.get(re.search(r'href="([^"]+)">Older requests', newest)[1])).text
        assert [text.count(">Approved by amy</div>") for text in (newest, older)] == [50, 2]
        for path, fields in [("approve", {}), ("approve", {"ids": "x"}), (f"{last}/approve", {"grant_seconds": "x"})]:
            refused = await script.post(f"/console/approvals/{path}", json=fields, headers=bearer("amy"))
            assert refused.status_code == 409

        # A change of rights ends a session. A request of a token's own name needs an admin.
        approver, admin = {"token": "bot-token", "approver": True}, {"token": "amy-token", "admin": True}
        project.configure(http={"tokens": TOKENS | {"bot": approver, "amy": admin}}, **settings)
        await eventually(lambda: "was edited" in server.stderr)
        assert "login" in (await person.get("/console/approvals")).headers["location"]
        own = await script.post(f"/console/approvals/{last}/approve", headers=bearer("bot"))
        assert (own.status_code, "your own" in own.json()["error"]) == (409, True)
        several = await script.post("/console/approvals/approve", json={"ids": [last]}, headers=bearer("bot"))
        assert several.json()["approved"] == []

        async def page_of(name):
            return (await script.get("/console/approvals", headers=bearer(name))).text

        async def admin_sees_a_notice():
            return 'class="notice bad"' in await page_of("ops")

        project.path.write_text("{")
        await eventually(admin_sees_a_notice)
        text = await page_of("bot")
        assert 'class="notice bad"' not in text and "someone else must decide it" in text
        assert set(re.findall(r'<a [^>]*href="/console/(\w*)', text)) == {"", "approvals"}
