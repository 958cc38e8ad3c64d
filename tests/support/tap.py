"""A TCP relay that notes the status of every reply, to count a real client's retries."""

import re
import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream, suppress(ConnectionError):
            other_end = {self.request: upstream, upstream: self.request}
            while True:
                for ready in select.select(list(other_end), [], [])[0]:
                    if not (data := ready.recv(65536)):
                        return
                    if status := re.match(rb"HTTP/1\.1 (\d{3})", data):
                        self.server.statuses.append(int(status[1]))
                    other_end[ready].sendall(data)


class Tap(socketserver.ThreadingTCPServer):
    """Use as a context manager."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = ("127.0.0.1", urlsplit(url).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.statuses = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
