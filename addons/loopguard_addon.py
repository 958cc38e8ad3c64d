"""LoopGuard for your own mitmproxy, which must be installed in the same environment:

    mitmdump --listen-host 127.0.0.1 -s addons/loopguard_addon.py

Settings come from loopguard.toml and LOOPGUARD_* variables. See docs/clients.md.

Use the `regular` or `upstream` mode, since hosts are known by the name in CONNECT. Without a clone,
copy this file: it needs only the installed package.
"""

from loopguard.server.mitmdump import LoopGuardAddon

addons = [LoopGuardAddon()]
