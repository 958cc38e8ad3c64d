"""Any path leads to its upstream's own host or is refused, and no spelling escapes the meter."""

import re
from urllib.parse import quote

from yarl import URL

from fuzz.choices import Choices
from fuzz.samples import EXCHANGES
from loopguard.config import Settings, upstreams
from loopguard.guard import routing
from loopguard.guard.interfaces import HttpRequest
from loopguard.guard.responses import Refusal
from loopguard.wire import routes
from loopguard.wire.body import BadRequest

UPSTREAMS = upstreams.resolve(Settings())  # only named here: nothing is sent
WORDS = [
    *"///\\.@:;[]",
    *("%2f", "%2e", "%25", "%00", "other.example", "/s/a", "/v1", "/openai", "/vertex", "/bedrock"),
    *("/projects/p", "/locations/", "us-east1", "/model/", "/converse", "/deployments/"),
]
CLOUD = re.compile(
    r"([a-z0-9-]+-)?aiplatform(\.(us|eu)\.rep)?\.googleapis\.com"
    r"|bedrock-runtime\.[a-z]+(-[a-z]+)+-\d+\.amazonaws\.com"
)


def check(data: bytes) -> None:
    choices = Choices(data)
    exchange = choices.pick(EXCHANGES)
    disguises = [str, str, str.upper, lambda s: s + ";a", lambda s: "./" + s, lambda s: "/" + s]
    disguises.append(lambda s: "".join(f"%{byte:02x}" for byte in s.encode()))
    spelt = "/".join(choices.pick(disguises)(part) for part in exchange.path.split("/")[1:])
    route = routes.classify("POST", "/" + spelt, b'"anthropic_version" "messages"')
    assert (route.kind, route.api) == (routes.RouteKind.MODEL, exchange.api)

    path = quote(choices.text(WORDS, 24), safe="/\\@:;[]%")
    try:
        target = routing.find(HttpRequest("POST", path, "", [], b""), UPSTREAMS)
        routes.envelope_api(routes.classify("POST", target.path), path, {})
        upstream = target.upstream.located(target.path, choices.text([*WORDS, "us-east-1"], 3))
    except (Refusal, BadRequest):
        return
    host = URL(upstream.address(target.path), encoded=True).raw_authority
    assert host == target.upstream.host if target.upstream.url else CLOUD.fullmatch(host)
