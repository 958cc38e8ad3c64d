"""Runs the gateway in TensorZero's wheel: `python tensorzero_gateway.py CONFIG PORT_FILE`."""

import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tensorzero.tensorzero import _start_http_gateway

if __name__ == "__main__":
    no_storage = {"clickhouse_url": None, "postgres_url": None, "valkey_url": None}
    gateway = _start_http_gateway(config_file=sys.argv[1], async_setup=False, **no_storage)
    Path(sys.argv[2]).write_text(str(urlsplit(gateway.base_url).port))  # it chooses its own
    signal.pause()
