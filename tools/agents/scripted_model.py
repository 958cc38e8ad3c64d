"""Serves a scripted model for real agents on loopback, and prints its URL.

    python -m tools.agents.scripted_model --port 8900 --scenario loop --log requests.jsonl

It is the tests' strict provider, so it speaks every API that they do.
"""

import argparse
import contextlib
import json
import signal

from tests.support import Provider
from tests.support.agent_models import SCENARIOS, SEARCH


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8900, help="0 picks a free port")
    described = " ".join(f"{name}: {each.__doc__}" for name, each in SCENARIOS.items())
    parser.add_argument("--scenario", choices=SCENARIOS, default="loop", help=described)
    parser.add_argument("--command", default=SEARCH, help="the shell command to repeat")
    parser.add_argument("--rate", type=float, help="write this many tokens a second")
    parser.add_argument("--log", type=argparse.FileType("a"), help="add each model call, as JSON")
    options = parser.parse_args()
    model = SCENARIOS[options.scenario](options.command)

    def answer(request):
        if options.log:
            entry = {"path": request.target, "body": request.json}
            print(json.dumps(entry), file=options.log, flush=True)
        return model(request)

    with Provider(options.port) as provider, contextlib.suppress(KeyboardInterrupt):
        provider.always(answer)
        provider.model.tokens_per_second = options.rate
        print(provider.url, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
