"""`approvals.ask_in_client`, with the official client in both eras."""

import asyncio
import json

import anyio
import pytest
from mcp_types import ElicitResult

from tests.support import eventually
from tests.support.project import call, plain, refusal

pytestmark = pytest.mark.anyio

RULES = [{"name": "marks", "tool": ["p_mark", "p_ask"], "action": "require_approval", "reason": "It leaves a mark."}]


class Person:
    """Answers the client's questions with `answer`, which may be an async function."""

    def __init__(self):
        self.questions, self.answer = [], "accept"

    async def __call__(self, context, params):
        self.questions.append(params.message)
        return ElicitResult(action=self.answer if isinstance(self.answer, str) else await self.answer())


def configure(project, **more):
    approvals = {"ask_in_client": True, "wait_seconds": 1}
    project.configure(**{"servers": {"p": plain()}, "permissions": {"rules": RULES}, "approvals": approvals} | more)


def runs(project):
    marks = project.folder / "marks"
    return len(marks.read_text().split()) if marks.exists() else 0


async def test_a_person_answers_in_the_client_or_somebody_decides_elsewhere(project, era):
    configure(project)
    person = Person()
    async with project.client(era=era, elicitation_callback=person) as client, project.hooks(deliver=False) as hooks:

        async def pending(case):
            return [each for each in await hooks.approvals.pending() if each["arguments"].get("case") == case]

        def decided_elsewhere(case, approve, then):
            async def answer():
                await hooks.approvals.decide((await pending(case))[0]["id"], approve=approve, by="ops")
                return then

            return answer

        await call(client, "p_mark", mark="marks", text="one\ntwo\u202e", password="hunter22")
        assert person.questions == [
            "Allow p_mark to run once? The rule 'marks' asks for approval. It leaves a mark.\n\n"
            "mark: marks\ntext: one\n    two\\u202e\npassword: [REDACTED: 8 characters]"
        ]
        result, granted, _, _ = (each["data"] for each in (await hooks.history.events(tool="p_mark"))[0])
        assert (result["decision"], granted["decided_by"], runs(project)) == ("approved", "client", 1)

        person.answer = "decline"
        assert "a person denied" in await refusal(client, "p_mark", mark="marks", case="decline")
        person.answer = "cancel"
        assert "needs a person's approval" in await refusal(client, "p_mark", mark="marks", case="cancel")
        person.answer = decided_elsewhere("denied", approve=False, then="accept")
        assert "a person denied" in await refusal(client, "p_mark", mark="marks", case="denied")
        assert (runs(project), len(await pending("cancel"))) == (1, 1)
        person.answer = decided_elsewhere("approved", approve=True, then="cancel")
        await call(client, "p_mark", mark="marks", case="approved")
        assert runs(project) == 2

        person.answer, asked = "accept", len(person.questions)
        assert json.loads(await call(client, "p_ask", question="Really?"))["action"] == "accept"
        assert "needs a person's approval" in await refusal(client, "p_mark", mark=str(project.path))
        assert [question[:11] for question in person.questions[asked:]] == ["Allow p_ask", "Really?"]

        person.answer = anyio.sleep_forever
        unanswered = asyncio.create_task(client.call_tool("p_mark", {"mark": "marks", "case": "silence"}))
        await eventually(lambda: len(person.questions) == asked + 3)
        if era == "legacy":
            assert "needs a person's approval" in (await unanswered).content[0].text
        unanswered.cancel()
        assert (runs(project), len(await pending("silence"))) == (2, 1)


@pytest.mark.slow
async def test_nobody_is_asked_over_http_or_by_default(project, era):
    person = Person()
    configure(project, approvals={"ask_in_client": True, "wait_seconds": 0})
    async with project.http() as server, server.client(era=era, elicitation_callback=person) as client:
        assert "needs a person's approval" in await refusal(client, "p_mark", mark="marks")
    configure(project, approvals={"wait_seconds": 0})
    async with project.client(era=era, elicitation_callback=person) as client:
        assert "needs a person's approval" in await refusal(client, "p_mark", mark="marks")
    assert (person.questions, runs(project)) == ([], 0)
