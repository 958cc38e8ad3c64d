"""What needs a restart stays as it is when the config file is edited."""

import asyncio
import logging
from types import SimpleNamespace

from loopguard.config import Source
from loopguard.server.reloading import follow


def reloaded(path, before, after):
    """The settings that a running guard is given once the file has been edited."""

    async def edit():
        path.write_text(before)
        source, given = Source.find(path), asyncio.Queue()
        core = SimpleNamespace(
            settings=source.read(serving=True), configure=given.put_nowait, emit=lambda event: None
        )
        path.write_text(after)  # even while the server is still starting
        following = asyncio.create_task(follow(source, core))
        settings = await asyncio.wait_for(given.get(), 30)
        following.cancel()
        return settings

    return asyncio.run(edit())


def test_a_server_that_still_listens_everywhere_is_not_taken_for_a_local_one(tmp_path):
    upstream = '[upstreams.company]\nurl = "http://127.0.0.1:9"\n'
    settings = reloaded(tmp_path / "loopguard.toml", f'host = "0.0.0.0"\n{upstream}', upstream)
    assert (settings.host, settings.local, settings.solo) == ("0.0.0.0", False, False)


def test_the_log_names_what_needs_a_restart(tmp_path, caplog):
    caplog.set_level(logging.INFO, "loopguard")
    reloaded(tmp_path / "loopguard.toml", "port = 1\n", "port = 2\ndrain_timeout = 5\n")
    assert "A change to port, drain_timeout needs a restart." in caplog.text
