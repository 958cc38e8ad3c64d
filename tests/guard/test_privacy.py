"""No prompt, reply, tool result or key is stored or printed."""

import json

from tests.support import APIS, GEMINI, MODEL, Agent, Call, Raw, Reply

KEY = "sk-made-up-0aB1cD2eF3gH4iJ5kL6mN7oP8qR9"
ARGUMENT_SECRET = "ghp_0aB1cD2eF3gH4iJ5kL6mN7oP8qR9sT0uV1wX"
PRIVATE = ["private-prompt", "private-system", "private-reply", "private-result", "private-tail"]


def test_nothing_private_reaches_the_disk_the_output_or_the_admin(launch, provider):
    proxy = launch("--max-usd", "5")
    command = f"TOKEN={ARGUMENT_SECRET} deploy" + " --verbose" * 100 + " private-tail"
    provider.always(Reply("private-reply", [Call("visible_tool", {"command": command})]))
    sessions = set()
    for api in APIS:
        for options in {"stream": True}, {"session": None}:
            agent = Agent(proxy, api, "private-prompt", system="private-system", key=KEY, **options)
            answers = agent.run("private-result")
            assert "final_answer" in [answer.action for answer in answers]
            sessions.add(answers[0].session)
    # Failures tempt a program to print what it was given.
    agent = Agent(proxy, GEMINI, "private-prompt", key=KEY)
    provider.script(Raw(b"private-reply", 500), Raw([], cut=True))
    for _ in range(2):
        agent.post(path=f"/v1beta/models/{MODEL}:generateContent?key={KEY}")
    agent.post(b'{"contents": "private-prompt')

    shown = [json.dumps(proxy.session(id)) for id in sessions]
    shown.append(proxy.cli("sessions", sessions.pop(), "--json").stdout)
    proxy.kill()  # so that the write-ahead log is searched too
    files = [path.read_bytes() for path in proxy.folder.rglob("*") if path.is_file()]
    everything = b"".join(files) + "".join(shown).encode()
    assert b"visible_tool" in everything
    assert [
        x for x in [*PRIVATE, KEY[-16:], ARGUMENT_SECRET[4:20]] if x.encode() in everything
    ] == []
