"""The HTTPS proxy, built on mitmproxy, for agents that have no base URL to change."""
