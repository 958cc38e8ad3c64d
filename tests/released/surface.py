"""Lists what users' scripts can depend on, one line for each thing, by using a LoopGuard.

`record.py` runs these against the release, and `test_surface.py` against today's code.
`env` selects the code, by PYTHONPATH.
"""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.runner.harness import LIGHT_AGENT
from tests.support import (
    CHAT,
    MODEL,
    Agent,
    Call,
    Reply,
    at_once,
    busy,
    eventually,
    forking,
    loopguard,
    price_table,
    stuck,
)
from tests.support.proxy import scratch_env

INTROSPECT = """
import inspect, typing
import pydantic, typer
import loopguard
from loopguard.cli import app
from loopguard.config import Settings
from loopguard.runner.workflow import Workflow

def command(words, it):
    print("command:", words)
    for parameter in it.params:
        switch = getattr(parameter, "is_flag", False)
        for flag in parameter.opts:
            if flag.startswith("-"):
                print("flag:", words, flag, *[] if switch else ["VALUE"])
    for name, each in getattr(it, "commands", {}).items():
        command(f"{words} {name}", each)

def keys(path, hint):
    if isinstance(hint, type) and issubclass(hint, pydantic.BaseModel):
        for name, field in hint.model_fields.items():
            print(f"{path}{name}")
            keys(f"{path}{name}.", field.annotation)
    elif typing.get_origin(hint) is typing.Literal:
        for value in typing.get_args(hint):
            print(f"{path[:-1]} = {value}")
    else:
        for argument in typing.get_args(hint):
            keys(path, argument)

command("loopguard", typer.main.get_command(app))
keys("config: ", Settings)
keys("workflow: ", Workflow)
for name in loopguard.__all__:
    print("python:", name)
    cls = getattr(loopguard, name)
    for member, value in (vars(cls) | getattr(cls, "__annotations__", {})).items():
        made_by_users = member == "__init__" and name == "LoopGuard"
        if not member.startswith("_") or member in ("__enter__", "__aenter__") or made_by_users:
            print(f"python: {name}.{member}")
            parameters = inspect.signature(value).parameters if inspect.isfunction(value) else ()
            for parameter in parameters:
                if parameter not in ("self", "caps", "_"):
                    print(f"python: {name}.{member}({parameter})")
"""
JSON_TYPES = {str: "text", int: "number", float: "number", bool: "boolean", list: "list"}


def fields(label, value, path=""):
    """A line for each field of a JSON value, and another for its type."""
    if path:
        yield f"{label}: {path}"
    if value is not None:
        yield f"{label}: {path or '(whole)'} is {JSON_TYPES.get(type(value), 'object')}"
    if isinstance(value, list):
        for item in value:
            yield from fields(label, item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from fields(label, item, f"{path}.{key}".lstrip("."))


def names(folder, env):
    """Commands, flags, config keys and Python names."""
    done = forking.run(["-c", INTROSPECT], cwd=folder, env=scratch_env(folder, **env))
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


def served(proxy, provider, stored):
    """Routes, fields, headers, webhook messages and metrics, of a proxy on the stored ledger."""
    found = set()

    def ask(method, route, body=None, **ids):
        path = re.sub(r"\b[A-Z]{2,}\b", lambda name: ids[name[0]], route)
        reply = proxy.admin(method, path, json=body)
        found.update(fields(f"{method} {route} {reply.status_code}", reply.json()))
        return reply.json()

    key = stored.facts["key"]
    provider.always(stuck)
    looping = Agent(proxy, CHAT, key=key, headers={"x-loopguard-caps": "max_usd=1; max_tokens=1M"})
    looping.headers["x-loopguard-phase"] = "plan; max_turns=20"
    capped = Agent(proxy, CHAT, key=key, headers={"x-loopguard-caps": "max_tokens=1"})
    for answer in [*looping.run(), capped.ask(), Agent(proxy, CHAT, key="lgk_wrong").ask()]:
        ours = [name for name in answer.headers if name.startswith(("x-loopguard", "x-should"))]
        found.update(f"header: {name}" for name in ours)
        found.add(f"reply: {answer.status} action={answer.action} reason={answer.reason}")

    for decision, body in (("approve", {"next": 1}), ("deny", {"reason": "No."})):
        provider.always(Reply(calls=[Call("bash", {"command": "rm -rf build"})]))
        agent = Agent(proxy, CHAT, key=key)

        def decide(agent=agent, decision=decision, body=body):
            def waiting():
                return [a for a in ask("GET", "/api/approvals") if a["session"] == agent.session]

            [approval] = eventually(waiting)
            ask("GET", "/api/approvals/ID", ID=approval["id"])
            ask("GET", "/api/overview")
            found.update(fields("approvals --json", json.loads(cli(proxy, "approvals", "--json"))))
            ask("POST", f"/api/approvals/ID/{decision}", body, ID=approval["id"])

        at_once([agent.ask, decide])

    session = {"ID": looping.session}
    ask("GET", "/api/sessions?limit=100&state=active&team=platform&q=test")
    ask("GET", "/api/sessions/ID", ID="no-such-session")
    for action, body in {"pause": None, "stop": None, "steer": {"text": "Look in docs."}}.items():
        ask("POST", f"/api/sessions/ID/{action}", body, **session)
    caps = {"max_usd": 2, "max_tokens": "2M", "max_turns": 60, "timeout": "2h"}
    ask("POST", "/api/sessions/ID/resume", caps, **session)
    ask("POST", "/api/sessions/ID/resume", {"phase": "plan", "max_turns": 30}, **session)
    ask("POST", "/api/sessions/ID/resume", {"max_usd": "lots"}, **session)
    ask("GET", "/api/sessions/ID", **session)
    ask("GET", "/api/sessions/ID/timeline?limit=100", **session)
    ask("POST", "/api/budgets/NAME/grant", {"usd": 1}, NAME="platform")
    for route in ("/api/budgets", "/api/spend?range=24h"):
        ask("GET", route)
    ask("POST", "/api/sign-in")
    for route in ("/", "/healthz", "/readyz", "/api/sessions"):
        status = proxy.http.get(proxy.admin_url + route).status_code
        found.add(f"GET {route} with no token {status}")

    own = f"{proxy.url}/s/{looping.session}/loopguard"
    for method, end, body in (
        ("PUT", "", {"max_turns": 40, "phase": "build", "phase_caps": {"max_usd": 1}}),
        ("POST", "/gates", {"gate": "check", "passed": True, "phase": "plan"}),
        ("GET", "", None),
    ):
        reply = proxy.http.request(method, own + end, json=body, headers={"x-loopguard-key": key})
        value = reply.json() if reply.content else None
        found.update(fields(f"{method} /s/ID/loopguard{end} {reply.status_code}", value))

    for words in ("sessions", "sessions ID", "report --by team,key,model,session,day", "keys list"):
        arguments = words.replace("ID", looping.session).split()
        found.update(fields(f"{words} --json", json.loads(cli(proxy, *arguments, "--json"))))
    found.update(fields("budgets --json", json.loads(cli(proxy, "budgets", "--json"))))
    columns = cli(proxy, "report", "--csv").splitlines()[0].split(",")
    found.update(f"report --csv: {name}" for name in columns)
    found.add(f"exit code: resume of no session {proxy.cli('resume', 'no-such').returncode}")

    def hooks():
        return [request for request in provider.requests if request.path == "/hook"]

    events = {"budget", "session_stopped", "approval_pending"}
    eventually(lambda: events <= {hook.json["event"] for hook in hooks()}, "the alerts")
    for hook in hooks():
        found.update(fields(f"webhook {hook.json['event']}", hook.json))
        ours = (name.lower() for name in hook.headers if name.lower().startswith("x-loopguard"))
        found.update(f"webhook header: {name}" for name in ours)

    for family in text_string_to_metric_families(proxy.admin("GET", "/metrics").text):
        if family.name.startswith("loopguard"):
            found.add(f"metric: {family.name} is a {family.type}")
            labels = {label for sample in family.samples for label in sample.labels}
            found.update(f"metric: {family.name} has the label {label}" for label in labels)
    return found


def cli(proxy, *arguments):
    done = proxy.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def runs(folder, provider, env):
    """The exit codes of `loopguard run`, its summary, and the variables that an agent gets."""
    found = set()
    denial = '[[approvals]]\nmatch = "rm -rf"\naction = "deny"\n'
    (folder / "loopguard.toml").write_text(denial + price_table())

    def run(name, model, *flags, agent=LIGHT_AGENT):
        provider.always(model)
        flags = "--upstream", provider.url, "--attempts", "1", "--json", *flags
        done = loopguard("run", *flags, "--", *agent, folder=folder, env={"MODEL": MODEL, **env})
        summary = json.loads(done.stdout or "{}")
        found.add(f"exit code: run, {name} {done.returncode} outcome={summary.get('outcome')}")
        found.update(fields("run --json", summary))

    run("done", Reply("Done."), "--check", "true")
    run("the agent fails", Reply("Done."), agent=["sh", "-c", "env > env.txt; exit 3"])
    run("a cap", busy, "--max-turns", "2")
    run("a loop", stuck)
    run("a check fails", Reply("Done."), "--check", "false")
    run("a denied call", Reply(calls=[Call("bash", {"command": "rm -rf ./no-such-folder"})]))
    bad = loopguard("run", "--max-usd", "lots", "--", "true", folder=folder, env=env)
    found.add(f"exit code: run, bad usage {bad.returncode}")
    variables = re.findall(r"^(\w+)=(.*)", (folder / "env.txt").read_text(), re.MULTILINE)
    for name, value in variables:
        if name.startswith("LOOPGUARD_") or value.startswith("http://127.0.0.1"):
            found.add(f"the agent's environment: {name}")
    return found
