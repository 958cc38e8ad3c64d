"""Holds against what providers really counted, on the recorded exchanges."""

import json

from loopguard.spend.bound import bound
from loopguard.wire.parser import RequestParser
from loopguard.wire.routes import classify
from tests.spend.samples import catalog
from tests.support.corpus import recorded


def test_no_recorded_input_is_above_its_bound(figure):
    parser, prices = RequestParser(), catalog()
    checked, with_media, above = 0, 0, []
    for row in recorded():
        counted = row["expect"]["input_tokens"]
        if not counted or row["method"] != "POST":
            continue
        body, path = json.dumps(row["request"]).encode(), row["path"].partition("?")[0]
        route = classify("POST", path, body)
        if route.api is None:
            continue
        request = parser.read(route.api, route.path, body)
        price = prices.for_request(row["expect"]["price_provider"] or "", request.options, 0)
        held = bound(request, price, None, 50_000)
        if not held.lowest().unbounded:
            checked += 1
            with_media += request.has_media
            if held.max_input < counted:
                above.append((row["id"], counted, held.max_input))
    figure(
        "input within its bound", f"{checked - len(above)} of {checked}, {with_media} with media"
    )
    assert with_media > 50 and not above
