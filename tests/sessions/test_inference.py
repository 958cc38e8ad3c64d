"""Which calls share an inferred session, and what a session is called."""

import json

import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Agent, Reply, busy, new_id

SUMMARY = "<state_snapshot>\nThe goal is to mend the parser; {} is next.\n</state_snapshot>"


@pytest.fixture
def key():
    return new_id()


@pytest.fixture
def program(proxy, provider, key):
    """`program(system, prompt)` is an agent with no tools or session, on this test's credential."""
    provider.always(lambda _: Reply(f"Done with {new_id()}."))

    def make(system, prompt, api=CHAT, **options):
        return Agent(
            proxy, api, prompt, session=None, tools=False, key=key, system=system, **options
        )

    return make


def converse(agent, turns=3):
    [session] = {agent.say(f"Output {new_id()}").ask().session for _ in range(turns)}
    return session


def test_different_programs_given_one_task_do_not_share_a_session(program, api):
    systems = ("Act as an expert developer.", "You drive a browser.", "Solve it with code.")
    agents = [program(system, "Find the needle in this project.", api) for system in systems]
    first = [agent.ask().session for agent in agents]
    assert len(set(first)) == 3
    assert [converse(agent) for agent in agents] == first


def test_programs_that_send_no_system_prompt_differ_by_their_client(program):
    agents = [program("", "Hello.", headers={"user-agent": f"{n}/1.0"}) for n in "aba"]
    one, other, again = (agent.ask().session for agent in agents)
    assert one == again != other


def test_each_launch_of_a_conversing_program_has_its_own_session(program):
    launches = [converse(program("Reply with one command.", "Fix the build.")) for _ in range(3)]
    assert len(set(launches)) == 3


def test_a_program_that_rebuilds_its_prompt_keeps_one_session_whatever_the_time(program):
    agents = (program(f"It is 10:0{n}. You drive a browser.", f"Page {n}") for n in range(4))
    assert len({agent.ask().session for agent in agents}) == 1


def test_the_roles_of_a_task_list_agent_share_one_cap(program):
    roles = ("You perform one task.", "You create new tasks.", "You put tasks in order.")
    prompts = [(role, f"Objective: end world hunger. {new_id()}") for role in roles * 3]
    assert len({program(*prompt).ask().session for prompt in prompts}) == 1


def test_a_new_system_prompt_for_each_call_does_not_escape_the_cap(program):
    assert len({program(new_id(), f"{n}").ask().session for n in range(20)}) == 8


def test_a_pool_outlasts_a_restart(launch, provider, key):
    provider.always(Reply("Yes."))
    proxy = launch()

    def ask(system):
        return Agent(proxy, CHAT, new_id(), session=None, tools=False, key=key, system=system).ask()

    before = ask("You sort mail.").session
    proxy.restart()
    assert ask("You write poems.").session != before == ask("You sort mail.").session


@pytest.mark.parametrize("wrapping", ["{}", "A summary of the work so far: {} Carry on."])
@pytest.mark.parametrize("api", [CHAT, MESSAGES, GEMINI], ids=repr)
def test_a_compaction_does_not_start_a_new_session(proxy, provider, key, api, stream, wrapping):
    provider.always(busy)
    agent = Agent(proxy, api, f"Task {new_id()}", session=None, key=key, stream=stream)
    [session] = {agent.step(new_id()).session for _ in range(2)}

    summary = SUMMARY.format(new_id())
    provider.script(Reply(summary))
    summariser = agent.fork(tools=False)
    summariser.history[1:] = api.assistant("Older steps are left out.", [])
    assert summariser.say("Sum up.").ask().session == session

    after = Agent(proxy, api, wrapping.format(summary), session=None, key=key)
    after.history += api.assistant("Got it.", [])
    assert {after.say("Go on.").step(new_id()).session, after.step().session} == {session}


def test_a_title_that_repeats_the_task_does_not_capture_the_next_run(proxy, provider, program, key):
    task = "Find the needle in this project."
    provider.script(Reply(task))
    title = program("Write a title.", task).ask().session
    assert Agent(proxy, CHAT, task, session=None, key=key).ask().session != title


def test_codexs_title_call_belongs_to_the_session_that_it_names(proxy, provider):
    provider.always(Reply("Hello."))
    installation = new_id()

    def codex(source):
        turn = {"installation_id": installation, "thread_source": source}
        headers = {"session-id": new_id(), "x-codex-turn-metadata": json.dumps(turn)}
        return Agent(proxy, RESPONSES, session=None, headers=headers).ask().session

    first, title, second, second_title = map(codex, ["user", "thread_title"] * 2)
    assert first == title != second == second_title


@pytest.mark.parametrize(
    ("client", "system", "prompt", "project"),
    [
        ("claude-cli", " - Primary working directory: /home/me/atlas\n - Shell: sh", "Hi", "atlas"),
        ("opencode", "  Working directory: C:\\new\\my app\r\n", "Hi", "my app"),
        ("codex-tui", "Help.", "<environment_context>\n<cwd>/srv/café/</cwd>", "café"),
        ("GeminiCLI-tui", "Help.", "- **Workspace Directories:**\n  - /a/atlas\n- More", "atlas"),
        ("my-script", "Help.", "Working directory: /home/me/private", None),
    ],
)
def test_a_known_client_states_its_project(proxy, provider, client, system, prompt, project):
    provider.always(busy)
    agent = Agent(proxy, MESSAGES, prompt, system=system, headers={"user-agent": f"{client}/1"})
    assert proxy.session(agent.ask().session)["project"] == project


def test_a_session_is_listed_by_client_and_project_until_it_is_renamed(proxy, provider):
    provider.always(busy)
    headers = {"user-agent": "aider/1", "x-loopguard-project": "caf%C3%A9%1B"}
    session = Agent(proxy, CHAT, headers=headers).ask().session
    assert "aider in café " in proxy.cli("sessions").stdout
    assert proxy.cli("rename", session, "Night", "shift").returncode == 0
    assert f"{session} (Night shift):" in proxy.cli("sessions", session).stdout
