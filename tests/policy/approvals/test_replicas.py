"""Two replicas on one database: the agent at one, the person at the other."""

from tests.support import CHAT, RESPONSES, Agent, Gate, Reply, eventually, stuck

from .desk import REMOVE, RULES, bash, control, decide, hang_up_while_held, held


def test_a_person_at_one_replica_governs_an_agent_at_another(launch, provider, later, database_url):
    config = f'daily_usd = 100\n{RULES}\n[alerts]\nwebhook = "{provider.url}/hook"\n'
    here = launch(config=config, database=database_url)
    there = launch(config=config, database=database_url)

    # The retry goes to the other replica, and joins though the person is quicker than the model.
    provider.always(Reply(calls=[REMOVE]))
    agent = Agent(here, CHAT)
    approval = hang_up_while_held(agent, lambda: held(there, agent.session))
    agent.server = there
    provider.script(Reply(calls=[REMOVE], gate=(gate := Gate())))
    retry = later(agent.step)
    gate.wait_until_reached()
    # Whether its first agent shows as gone yet is a matter of timing.
    as_first_seen = {name: approval[name] for name in ("agent", "warning")}
    assert decide(here, agent.session, "approve") | as_first_seen == approval
    gate.open()
    assert retry.result().calls
    hook = eventually(lambda: next((r for r in provider.requests if r.path == "/hook"), None))
    assert (hook.json["event"], hook.json["approval"]) == ("approval_pending", approval["id"])

    provider.always(Reply("Done."))
    control(here, agent.session, "steer", text="Finish.")
    agent.step()
    assert provider.calls[-1].notes[0].endswith("Finish.")
    control(here, agent.session, "stop")
    assert agent.say("More.").ask().status == 402

    # The replica that never saw the denial still answers the calls that the provider remembers.
    provider.script(Reply(calls=[bash("mkfs /dev/x")]))
    chained = Agent(here, RESPONSES, chained=True)
    assert not chained.step().calls
    chained.server = there
    assert chained.say("Do without.").step().text == "Done."

    for path in ("overview", "budgets", "spend?range=24h", "sessions?q=TEST-"):
        assert there.admin("GET", f"/api/{path}").status_code == 200
    assert here.admin("GET", "/api/spend").json()["usd"] == provider.usd
    assert agent.session in here.admin("GET", "/api/sessions?state=stopped").text
    timeline = here.admin("GET", f"/api/sessions/{chained.session}/timeline").json()
    assert [thread["turns"] for thread in timeline["threads"]] == [2]


def test_a_steer_that_one_replica_delivers_clears_the_loop_on_another(
    launch, provider, database_url
):
    config = '[loops]\non_stop = "reject"\n'
    here, there = (launch(config=config, database=database_url) for _ in "ab")
    provider.always(stuck)
    agent = Agent(here, CHAT)
    assert agent.run()[-1].reason == "loop"
    control(here, agent.session, "steer", text="Look in lib.")
    agent.server = there
    assert agent.step().reason == "operator"
    agent.server = here
    assert agent.step().action == "allow"
