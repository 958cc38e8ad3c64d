"""LoopGuard for your own mitmproxy, which must be installed in the same environment:

    mitmdump --listen-host 127.0.0.1 -s addons/loopguard_addon.py

Settings come from loopguard.toml and LOOPGUARD_* variables. See docs/ways-in.md.
"""

from loopguard.server.mitmdump import LoopGuardAddon

addons = [LoopGuardAddon()]
