"""The console for someone who runs several agents: who waits, what each did, and deciding many requests."""

import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from mcp_hooks._util import times
from tests.support import eventually, working_day
from tests.support.agent_reports import Story
from tests.support.console import console, fits, log_in
from tests.support.project import plain

pytestmark = pytest.mark.anyio


async def test_agents_are_listed_by_project_and_each_tells_its_story(project, page, screen):
    async with console(project, page, screen, working_day.SETTINGS) as (hooks, tab):
        await expect(tab.locator("#agents")).to_contain_text("mcp-hooks install claude-code")
        await expect(tab.locator("#who")).to_have_text("ops")
        stories = await working_day.begin(hooks)
        await expect(tab.locator("#agents .pill")).to_have_text(["waiting for you", "working", "idle"])
        assert await fits(tab)

        await tab.goto(f"{tab.home}conversations")
        await expect(tab.locator("#agents h3 a")).to_have_text(["shop", "handbook"])
        await expect(tab.locator("#ended h3 a")).to_have_text(["infra"])
        latest = ["Bash git push origin fix-rounding", "test:e2e", "14 broken links", "Failed. API Error"]
        await expect(tab.locator(".latest")).to_contain_text(latest)
        assert len(set(await tab.locator(".agent .mono").all_inner_texts())) == 4 and await fits(tab)
        await stories["working"].fire("PermissionRequest", tool_name="Bash", tool_input={"command": "npm ci"})
        await expect(tab.locator("li.state-waiting")).to_have_count(2)

        await tab.get_by_role("link", name="claude-code 7d1e4b02").dblclick()
        first = tab.locator(".turn").first
        await expect(tab.locator(".turn")).to_have_count(2)
        await expect(first.locator(".files code")).to_have_text(["src/cart.py", "tests/test_cart.py"])
        await expect(first.locator(".outcome-failed .subject")).to_have_text(working_day.LONG_COMMAND)
        await expect(first.locator("li.outcome-denied")).to_contain_text(".env")
        await expect(first.locator(".last-words")).to_contain_text("its tests pass")
        assert await fits(tab)

        for query, tools in [
            ("project=handbook", ["Bash"]),
            ("project=/code/shop&agent=codex", ["Bash"]),
            ("tool=memory_*", ["memory_list_subscriptions (hooks)"]),
            ("tool=mcp__hooks__*", ["memory_list_subscriptions (hooks)"]),
            ("project=nowhere", []),
            ("agent=claude-code&q=VERY-end", ["Bash"]),
        ]:
            await tab.goto(f"{tab.home}calls?{query}")
            await expect(tab.locator("td.lead")).to_have_text(tools)
        await expect(tab.locator(".match")).to_have_text(re.compile("^arguments.command: ….*--the-very-end$"))
        assert await fits(tab)
    assert [call["agent"] for call in await project.json("calls", "--project", "shop", "--agent", "codex")] == ["codex"]


async def test_ten_long_requests_are_folded_and_decided_by_keys_in_place(project, page, screen):
    async with console(project, page, screen, working_day.SETTINGS) as (hooks, tab):
        story, old = Story(hooks), "\n".join(f"if not paid({number}):" for number in range(3000))
        for number in range(10):
            new = old.replace("not paid(1500)", "paid(1500)")
            await story.begin("Edit", file_path=f"/code/shop/billing/{number}.py", old_string=old, new_string=new)
        await tab.goto(f"{tab.home}approvals")
        cards = tab.locator(".approval")
        await expect(cards.first.locator(".preview del")).to_have_text("not")
        assert await tab.evaluate("document.documentElement.scrollHeight") < 10_000 and await fits(tab)
        await expect(cards.first.locator(".grant")).to_contain_text(["**/billing/**"])
        await expect(cards.first.locator(".grant")).to_contain_text("includes 9 other requests that wait")

        await cards.nth(5).get_by_label("Reason").fill("kept for later")
        await cards.nth(5).get_by_label("Select").check()
        await cards.nth(1).focus()
        await tab.keyboard.type("jrlooks right")
        await tab.keyboard.press("Escape")
        place = await cards.nth(3).bounding_box()
        await tab.keyboard.type("yy")
        await expect(cards.nth(2)).to_contain_text(re.compile("Approved by ops.*Reason: looks right", re.DOTALL))
        assert await cards.nth(3).bounding_box() == pytest.approx(place, abs=1)
        await tab.keyboard.type("jnjo")
        await expect(cards.nth(3)).to_contain_text("Denied by ops")
        await expect(cards.nth(4).get_by_text("if not paid(2999):")).to_be_visible()
        assert len(await hooks.approvals.pending()) == 8

        # The session ends. What was typed is still there after the login, and goes with the decision.
        await tab.context.clear_cookies()
        await tab.get_by_role("link", name="Log in again").click()
        await log_in(tab, "ops-token")
        await tab.get_by_role("button", name="Approve selected").press("Enter")
        await expect(tab.locator("#history tbody tr").first).to_contain_text("Approved by ops: kept for later")
        await tab.goto(f"{tab.home}approvals?outcome=denied&q=3.PY")
        await expect(tab.locator("#history tbody tr")).to_contain_text(["billing/3.py"])
        await expect(tab.locator("#history tbody tr")).to_have_count(1)


async def test_grants_differ_in_the_list_and_no_page_promises_what_another_one_undoes(project, page, screen):
    async with console(project, page, screen, working_day.SETTINGS) as (hooks, tab):
        story = Story(hooks)
        for command in ("git push origin a", "git push origin b", "npm publish"):
            await story.begin("Bash", command=command)
        push, covered, publish = [each["id"] for each in await hooks.approvals.pending()]
        await tab.goto(f"{tab.home}approvals")
        for request in (push, publish):
            button = tab.locator(f"#request-{request}").get_by_role("button", name="Allow in this conversation")
            await button.click(trial=True)
            await button.dblclick()
            await expect(tab.locator("#grants")).to_contain_text(request[:8])
        await expect(tab.locator("#grants tbody tr")).to_contain_text(
            [
                re.compile(r"remote.*npm publish\*.*/code/shop", re.DOTALL),
                re.compile(r"git push\*.*origin a", re.DOTALL),
            ]
        )
        card = tab.locator(f"#request-{covered}")
        await expect(card.locator(".outcome")).to_contain_text(f"Allowed by the grant {push[:8]}")
        assert "ops" not in await card.inner_text() and await fits(tab)
        await card.get_by_role("button", name="Withdraw").press("Enter")
        await expect(tab.get_by_role("status")).to_contain_text("a grant still lets the agent repeat this call")
        await tab.locator("#grants tr", has_text=push[:8]).get_by_role("button").press("Enter")
        await expect(tab.get_by_role("status")).to_contain_text("1 approved call of Bash can still run")

        await story.run("Bash", command="npm publish --tag next")
        await tab.goto(f"{tab.home}approvals?outcome=allowed+by+a+grant")
        await expect(tab.locator("#history tbody tr")).to_have_text(
            [re.compile(r"ran.*next\s*Allowed by a grant", re.DOTALL)]
        )
        await tab.goto(f"{tab.home}calls?decision=denied")  # Its call had stopped waiting before the denial.
        await expect(tab.locator("tbody tr")).to_contain_text(["git push origin b"])


async def test_a_card_names_every_file_and_the_whole_condition_of_its_grant(project, page, screen):
    large = {"match": {"arguments.amount": {"above": 100}}, "action": "require_approval"}
    settings = working_day.SETTINGS | {"permissions": {"rules": [*working_day.RULES, large]}}
    async with console(project, page, screen, settings) as (hooks, tab):
        docs = "".join(f"*** Add File: docs/{number}.md\n+text\n" for number in range(9))
        patch = f"*** Begin Patch\n{docs}*** Update File: billing/pay.py\n-a\n+b\n*** End Patch"
        await Story(hooks, "codex").begin("apply_patch", command=patch)
        await Story(hooks, "codex").begin("pay", amount=500)
        await Story(hooks, session="s2").begin("AskUserQuestion", questions=[{"question": "Which port?"}])
        await expect(tab.locator("#attention")).to_contain_text("1 agent waits for an answer")
        await tab.goto(f"{tab.home}approvals")
        await expect(tab.locator(".approval .files code").last).to_have_text("billing/pay.py")
        await expect(tab.locator(".grant code").last).to_have_text("amount: above 100")
        assert await fits(tab)
        assert (await tab.goto(f"{tab.home}deliveries/{'9' * 5000}")).status == 404


async def test_a_reason_outlasts_a_grant_and_the_history_finds_every_step(project, page):
    async with console(project, page, "desktop", working_day.SETTINGS) as (hooks, tab):
        for command in ("git push origin a", "git push origin b"):
            await Story(hooks).begin("Bash", command=command)
        first, second = [each["id"] for each in await hooks.approvals.pending()]
        await tab.goto(f"{tab.home}approvals")
        reason = tab.locator(f"#request-{second}").get_by_label("Reason")
        await reason.fill("not b")
        await hooks.approvals.decide(first, approve=True, by="ann", reason="ticket-42", grant_seconds=60)
        await expect(reason).to_have_count(0)
        await hooks.approvals.decide(first, approve=False, by="ops")
        await expect(reason).to_have_value("not b")
        await tab.goto(f"{tab.home}approvals?q=ticket-42")
        await expect(tab.locator("#history tbody tr")).to_contain_text(["Withdrawn by ops"])


async def test_a_killed_process_leaves_no_call_running_or_about_to_run(project, page):
    settings = {"servers": {"p": plain()}, "permissions": {"rules": {"p_mark": "require_approval"}}}
    async with console(project, page, "phone", settings) as (hooks, tab), project.start("serve") as server:
        await server.initialize()
        await server.send({"id": 10, "method": "tools/call", "params": {"name": "p_mark", "arguments": {}}})
        [request] = await eventually(hooks.approvals.pending)
        endless = {"name": "p_wait", "arguments": {"until": "never", "text": "x" * 400_000}}
        await server.send({"id": 11, "method": "tools/call", "params": endless})
        await tab.goto(f"{tab.home}calls")
        await expect(tab.locator(".verdict")).to_have_text([re.compile(r"running\s+arguments cut"), "waiting"])
        server.process.kill()
        await expect(tab.locator(".verdict")).to_contain_text(["process died", "process died"])
        await tab.goto(f"{tab.home}approvals/{request['id']}")
        await tab.get_by_role("button", name="Approve").press("Enter")
        await expect(tab.locator(".outcome")).to_contain_text("It has not run")


async def test_times_are_the_readers_and_a_day_is_24_hours(project, page, monkeypatch):
    zone = datetime.now(UTC).astimezone(ZoneInfo("Pacific/Kiritimati"))
    async with console(project, page, "desktop", {}, timezone_id="Pacific/Kiritimati") as (hooks, tab):
        midnight = (zone - timedelta(days=3)).replace(hour=0, minute=0, second=0).timestamp()
        moments = {
            "eve": midnight - 60,
            "night": midnight + 86340,
            "out": time.time() - 86460,
            "in": time.time() - 86100,
        }
        for name, moment in moments.items():
            with monkeypatch.context() as patch:
                patch.setattr(times, "now", lambda moment=moment: moment)
                await Story(hooks, session=name).run(name)
        await tab.reload()
        await expect(tab.locator("#figures b").first).to_have_text("1")
        await expect(tab.locator("#activity .times")).to_contain_text("+14")
        await tab.locator("#activity svg a:has(.other)").click()
        await expect(tab.locator("td.lead")).to_have_text(["in"])
        day = (zone - timedelta(days=3)).date()
        await tab.goto(f"{tab.home}calls?since={day}&until={day}")
        await expect(tab.locator("td.lead")).to_have_text(["night"])
    listed = await project.run("calls", "--json", f"--since={day}", f"--until={day}", env={"TZ": "Pacific/Kiritimati"})
    assert re.findall(r'"tool": "(\w+)"', listed.stdout) == ["night"]
