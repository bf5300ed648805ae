"""The console in Chromium, and its guards and script API over plain HTTP."""

import asyncio
import re

import httpx2
import pytest
from playwright.async_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.support import eventually
from tests.support.console import GATED, HTML, TOKENS
from tests.support.project import call, webhook

pytestmark = pytest.mark.anyio


expect.set_options(timeout=30_000)


async def test_a_wrong_url_is_found_corrected_and_redelivered_after_a_login_by_link(project, receivers, page):
    receiver = receivers(lambda post: 200 if post.path == "/hook" else 404)
    project.configure(webhooks=[webhook(receiver, url=receiver.url + "-typo", retry_schedule=[])])
    await project.emit(3)
    async with project.listening("console", "--port", "0") as console:
        await page.goto(f"{console.url}/console/dlq")
        await expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        await page.goto(re.search(r"Console at (\S+)", console.stderr)[1])
        await expect(page.get_by_role("heading", name="Dead letters")).to_be_visible()
        await page.get_by_role("link", name="Overview").click()
        await expect(page.get_by_role("img", name="0 delivered and 3 failed attempts")).to_be_visible()
        await page.get_by_role("link", name="audit").first.click()
        await expect(page.get_by_text("not at that path")).to_be_visible()
        project.configure(webhooks=[webhook(receiver)])
        await eventually(lambda: "was edited" in console.stderr)
        await page.get_by_role("button", name="Send a test").click()
        await expect(page.get_by_role("status")).to_contain_text("acknowledged a ping")
        await page.get_by_role("link", name="Dead letters").click()
        await page.get_by_role("link", name="#1 test.tick").click()
        await page.get_by_role("button", name="Redeliver").press("Enter")
        await expect(page.get_by_text("HTTP 200")).to_be_visible()
        await page.get_by_role("link", name="Dead letters").click()
        await page.get_by_role("button", name="Redeliver all").click()
        await page.get_by_role("button", name="Redeliver", exact=True).click()
        await expect(page.get_by_role("heading", name="No dead letters")).to_be_visible()
        assert sorted(post.data["n"] for post in (await receiver.wait(6, "test.tick"))[3:]) == [0, 1, 2]
        await page.get_by_role("button", name="Log out").click()
        await page.goto(f"{console.url}/console/events")
        await expect(page.get_by_role("heading", name="Log in")).to_be_visible()


async def test_approving_from_a_phone_by_the_link_in_a_chat_where_html_stays_text(project, receiver, page):
    chat = webhook(receiver, "approval_requested", format="slack", secret=None)
    project.configure(http={"tokens": TOKENS, "public_url": "https://hooks.test"}, webhooks=[chat], **GATED)
    await page.set_viewport_size({"width": 375, "height": 700})
    async with project.http() as server, server.client("ann-token") as client:
        held = asyncio.create_task(call(client, "p_mark", mark="marks", html=HTML))
        text = (await receiver.wait())[0].body["text"]
        await page.goto(server.url + re.fullmatch(r"[^<>]* Decide: https://hooks\.test(\S+)", text)[1])
        for token in ("ann-token", "ops-token"):
            await page.get_by_label("Admin token").fill(token)
            await page.get_by_role("button", name="Log in").click()
        await expect(page.get_by_label("Arguments")).to_contain_text("<script>document.title=1</script>{{ 7 * 7 }}")
        assert not held.done()
        await page.get_by_role("button", name="Approve").click()
        assert "onerror" in await held
        await page.get_by_role("link", name="Events").click()
        await page.get_by_label("Search").fill("onerror")
        await page.get_by_role("button", name="Filter").click()
        await expect(page.locator("tbody tr")).to_have_count(2)
        await call(client, "p_echo", html=HTML)
        await expect(page.locator("tbody tr")).to_have_count(3)
        event = await page.get_by_role("link", name="approval_requested").get_attribute("href")
        for path in (
            "",
            "events",
            "subscriptions",
            "subscriptions/audit",
            "dlq",
            "approvals",
            "deliveries/1",
            event[9:],
        ):
            assert (await page.goto(f"{server.url}/console/{path}")).ok
            assert (await page.locator("main img, main script").count(), await page.title() == "1") == (0, False)
            assert await page.evaluate("document.documentElement.scrollWidth") <= 375, path


async def test_forms_need_their_token_and_scripts_an_admin_token(project):
    project.configure(http={"tokens": TOKENS}, **GATED)
    async with (
        project.http() as server,
        server.client("ann-token") as client,
        httpx2.AsyncClient(base_url=server.url) as http,
    ):
        held = asyncio.create_task(client.call_tool("p_mark", {"mark": "marks"}))
        async with project.hooks(deliver=False) as hooks:
            path = "/console/approvals/" + (await eventually(hooks.approvals.pending))[0]["id"]
        assert "login/" not in server.stderr
        assert (await http.get("/console/login/guess")).status_code == 401
        assert (await http.get(path, headers={"Host": "evil.test"})).status_code == 421
        for token, status in [(None, 401), ("wrong", 401), ("ann-token", 403)]:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            refused = await http.post(f"{path}/approve", headers=headers)
            assert (refused.status_code, "token" in refused.json()["error"]) == (status, True)
        login = await http.post("/console/login", data={"token": "ops-token", "next": "//evil.test/"})
        assert (login.headers["location"], "HttpOnly" in login.headers["set-cookie"]) == ("/console/", True)
        shown = await http.get(path)
        csrf = re.search(r'name="csrf" value="([^"]+)', shown.text)[1]
        assert "default-src 'none'" in shown.headers["content-security-policy"]
        assert (await http.get(f"{path}/approve")).status_code == 404
        for form, headers in [({}, {}), ({"csrf": "é"}, {}), ({"csrf": csrf}, {"Origin": "http://localhost:1"})]:
            assert (await http.post(f"{path}/approve", data=form, headers=headers)).status_code == 403
        admin = {"Authorization": "Bearer ops-token"}
        denied = (await http.post(f"{path}/deny", json={"reason": "not now"}, headers=admin)).json()
        assert (denied["status"], denied["decided_by"]) == ("denied", "ops")
        assert "not now" in (await held).content[0].text
        assert (await http.post(f"{path}/approve", headers=admin)).status_code == 409
        for fields, status in [({"subscription_id": "x"}, 409), ({"subscription": "x"}, 409), ({}, 200)]:
            assert (await http.post("/console/dlq/redeliver", json=fields, headers=admin)).status_code == status


async def test_metrics_count_what_happened_and_need_a_token(project, receivers):
    good, bad = receivers(), receivers(lambda post: 500)
    subscribers = [
        webhook(good, "tool_call"),
        webhook(bad, "tool_call", name="dead", retry_schedule=[]),
        webhook(bad, "tool_call", name="behind", retry_schedule=[3600]),
    ]
    project.configure(http={"tokens": TOKENS}, webhooks=subscribers)
    async with (
        project.http() as server,
        server.client("ann-token") as client,
        httpx2.AsyncClient(base_url=server.url) as http,
    ):

        async def scrape(token="ops-token"):
            text = (await http.get("/metrics", headers={"Authorization": f"Bearer {token}"})).text
            samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
            return {
                (sample.name.removeprefix("mcp_hooks_"), *sample.labels.values()): sample.value for sample in samples
            }

        async def settled():
            values = await scrape()
            return values.items() >= expected.items() and values

        await call(client, "memory_list")
        expected = {
            ("events_total", "tool_call"): 1,
            ("attempts_total", "ack"): 1,
            ("attempts_total", "http-500"): 2,
            ("delivery_latency_seconds_count",): 1,
            ("backlog", "audit"): 0,
            ("backlog", "behind"): 1,
            ("dlq_depth", "dead"): 1,
            ("dlq_overflow_total", "dead"): 0,
            ("dropped_events_total",): 0,
        }
        assert (await eventually(settled))["backlog_age_seconds", "behind"] > 0
        assert [key for key in await scrape("ann-token") if key[0] == "backlog"] == [("backlog", "all")]
        assert (await http.get("/metrics")).status_code == 401
