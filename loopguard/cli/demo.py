"""`loopguard demo`."""

from typing import Annotated

from typer import Option


def demo(
    watch: Annotated[
        bool, Option("--watch", help="Fill the live page with a few agents, until Ctrl-C.")
    ] = False,
) -> None:
    """Watch a looping agent be stopped. Offline, and free."""
    from loopguard import server
    from loopguard.demo import grep
    from loopguard.demo import watch as live

    server.run(live.watch() if watch else grep.play())
