"""Two HTTP clients that share an upstream never see each other's progress, logs or questions."""

import asyncio
import json

import pytest

from tests.servers import User, fixture
from tests.support import eventually
from tests.support.project import call, plain

pytestmark = pytest.mark.anyio

PAIRS = [("legacy", "legacy"), ("legacy", "modern"), ("modern", "legacy"), ("modern", "modern")]


async def test_a_legacy_upstream_s_questions_go_to_their_caller_or_to_nobody(project):
    project.configure(servers={"p": plain()})
    async with project.http() as server:
        for ada_era, bob_era in PAIRS:
            ada, bob, done = User("ada"), User("bob"), project.folder / f"{ada_era}-{bob_era}"

            def wait(client, user, done=done):
                arguments = {"until": str(done), "note": user.name}
                return asyncio.create_task(client.call_tool("p_wait", arguments, progress_callback=user.on_progress))

            async with (
                server.client(era=ada_era, **ada.callbacks) as adas,
                server.client(era=bob_era, **bob.callbacks) as bobs,
            ):
                # Both are new, so where their eras agree, so do their request ids and progress tokens.
                waits = [wait(adas, ada), wait(bobs, bob)]
                await eventually(lambda ada=ada, bob=bob: ada.progress and bob.progress)
                refused = json.loads(await call(adas, "p_ask", question="Whose?"))
                assert "cannot tell whose question this is" in refused["message"]
                done.touch()
                await asyncio.gather(*waits)
                for client, user in [(adas, ada), (bobs, bob)]:
                    answer = json.loads(await call(client, "p_ask", question=f"For {user.name}"))
                    assert answer["content"] == {"name": user.name}
            for user in (ada, bob):
                assert (user.progress, user.questions) == ([(1, None, user.name)], [f"For {user.name}"])


@pytest.mark.slow
async def test_a_modern_upstream_asks_both_at_once_and_tells_each_only_its_own(project):
    async def work(client, user):
        await client.call_tool("f_test_tool_with_progress", {"note": user.name}, progress_callback=user.on_progress)
        return json.loads(await call(client, "f_test_elicitation", message=f"For {user.name}"))["answer"]["content"]

    project.configure(servers={"f": fixture()}, startup_seconds=40)
    async with project.http() as server:
        for ada_era, bob_era in PAIRS:
            ada, bob, both_asked = User("ada"), User("bob"), asyncio.Barrier(2)

            def options(user, both_asked=both_asked):
                async def answer(context, params):
                    await both_asked.wait()
                    return await user.on_elicitation(context, params)

                return user.callbacks | {"elicitation_callback": answer, "log_level": "info"}

            async with (
                server.client(era=ada_era, **options(ada)) as adas,
                server.client(era=bob_era, **options(bob)) as bobs,
            ):
                assert await asyncio.gather(work(adas, ada), work(bobs, bob)) == [{"name": "ada"}, {"name": "bob"}]
                await call(adas, "f_test_tool_with_logging")
                await eventually(lambda ada=ada: ada.logs)
                await call(bobs, "f_size")
            assert bob.logs == []
            for user in (ada, bob):
                assert user.progress == [(done, 100, user.name) for done in (0, 50, 100)]
                assert user.questions == [f"For {user.name}"]
