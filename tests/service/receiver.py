"""A webhook's endpoint on loopback, which answers as a test tells it to."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

SECRET, NEXT_SECRET = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in (1, 2))
HANG = None


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | None
    time: float

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def trigger(self):
        return json.loads(self.body)["data"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["content-length"] or 0))
        status, headers = receiver.script.pop(0) if receiver.script else (receiver.status, {})
        said = {name.lower(): value for name, value in self.headers.items()}
        receiver.requests.append(Request(self.path, said, body, status, time.monotonic()))
        if status is HANG:
            receiver.closing.wait()
            return
        self.send_response(status, self.path)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        """Tests look at the requests themselves."""


class Receiver(ThreadingHTTPServer):
    """It gives the statuses and headers in `script` first, and after them `status`."""

    def __init__(self, status=204, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.script, self.requests, self.closing = status, [], [], threading.Event()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}/hook?key=hunter2%2F"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def taken(self, model):
        """Give the sequence numbers of a model's triggers that were answered with success."""
        triggers = (each.trigger for each in self.requests if each.status in range(200, 300))
        return [each["sequence"] for each in triggers if each["model"] == model]
