"""`loopguard demo`."""


def demo() -> None:
    """Watch a looping agent be stopped. Offline, and free."""
    from loopguard import server
    from loopguard.demo.grep import play

    server.run(play())
