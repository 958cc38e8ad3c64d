"""The person's side of an approval, and the rules that these tests share."""

import json
import socket
from urllib.parse import urlsplit

from tests.support import Call, eventually

RULES = r"""
[loops]
on_stop = "pause"

[[approvals]]
tool = "bash"
match = "rm -rf|git push"

[[approvals]]
match = "mkfs"
action = "deny"
reason = "Disks are off limits."

[[approvals]]
match = "reboot"
timeout = 0.3

[[approvals]]
match = 'curl.*\|.*sh'
action = "deny"

[[approvals]]
tool = "deploy_*"
every_turns = 3
"""


def bash(command):
    return Call("bash", {"command": command})


REMOVE = bash("rm -rf build")


def pending(proxy, session):
    return [a for a in proxy.admin("GET", "/api/approvals").json() if a["session"] == session]


def held(proxy, session):
    [approval] = eventually(lambda: pending(proxy, session), "a pending approval")
    return approval


def decide(proxy, session, action, **body):
    approval = held(proxy, session)
    response = proxy.admin("POST", f"/api/approvals/{approval['id']}/{action}", json=body)
    assert response.status_code == 200, response.text
    return approval


def control(proxy, session, action, **body):
    response = proxy.admin("POST", f"/api/sessions/{session}/{action}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def events(proxy, session):
    return proxy.admin("GET", f"/api/sessions/{session}/timeline").json()["events"]


def hang_up_while_held(agent, is_held):
    """Send the agent's next request, and drop the connection as a client that times out does."""
    body = json.dumps(agent.body()).encode()
    headers = {**agent.headers, "host": "localhost", "content-length": len(body)}
    headers |= {"x-loopguard-session": agent.session} if agent.session else {}
    head = f"POST {agent.api.path(agent.model, agent.stream)} HTTP/1.1\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", urlsplit(agent.server.url).port)) as line:
        line.sendall(head.encode() + b"\r\n" + body)
        approval = is_held()
        line.shutdown(socket.SHUT_WR)
        while line.recv(65536):  # until the proxy has seen it, and closed its own end
            pass
    return approval
