"""A Schema Registry on loopback, with the routes of Confluent's API that its clients use."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_BAD_ANSWERS = {
    "500": (500, b'{"error_code": 50001, "message": "Error in the backend data store"}'),
    "503": (503, b"<html>Service Unavailable</html>"),
    "401": (401, b'{"error_code": 401, "message": "Unauthorized"}'),
    "403": (403, b'{"error_code": 40301, "message": "User is denied operation Read"}'),
    "404": (404, b"<html>This proxy has no such route</html>"),
    "html": (200, b"<html>Please sign in</html>"),
    "nothing": (200, b""),
    "other json": (200, b'{"status": "starting"}'),
    "half a schema": (200, b'{"id": 1, "subject": "s", "version": 1, "schema": "{\\"type"}'),
}
FAULTS = [*_BAD_ANSWERS, "drop", "hang"]


class Registry(ThreadingHTTPServer):
    """While `fault` is one of FAULTS, it meets each GET whose path begins with `faulty_path`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.details, self.subjects = [], {}, {}
        self.fault, self.faulty_path, self.refused = None, "/", 0
        self.serializes = True
        """Whether it gives a Protobuf schema as a descriptor, when asked to."""
        self.released = threading.Event()
        """Ends the requests that hang."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def add(self, subject, schema, refers_to=(), **details):
        """Give the new id. A subject has one version, and is named after its type."""
        self.schemas.append(json.dumps(schema))
        number = self.subjects[subject] = len(self.schemas)
        references = [{"name": each, "subject": each, "version": 1} for each in refers_to]
        self.details[number] = details | {"references": references}
        return number


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        """Register a schema, or look it up."""
        server, path = self.server, unquote(urlsplit(self.path).path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (found := re.fullmatch(r"/subjects/(.+?)(/versions)?", path)):
            return self._reply(404, error_code=404, message="HTTP 404 Not Found")
        if body["schema"] not in server.schemas:
            server.schemas.append(body["schema"])
        number = server.subjects[found[1]] = server.schemas.index(body["schema"]) + 1
        server.details[number] = {n: body[n] for n in ("schemaType", "references") if body.get(n)}
        return self._reply(200, id=number, subject=found[1], version=1, **body)

    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        if (fault := server.fault) and path.startswith(server.faulty_path):
            server.refused += 1
            if fault == "hang":
                server.released.wait()
            return self._send(*_BAD_ANSWERS[fault]) if fault in _BAD_ANSWERS else None
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            if not 0 < int(found[1]) <= len(server.schemas):
                return self._reply(404, error_code=40403, message="Schema not found")
            return self._reply_with(int(found[1]))
        if found := re.fullmatch(r"/subjects/([^/]+)/versions/1", path):
            if (number := server.subjects.get(unquote(found[1]))) is None:
                return self._reply(404, error_code=40401, message="Subject not found")
            return self._reply_with(number, id=number, subject=found[1], version=1)
        return self._reply(404, error_code=404, message="HTTP 404 Not Found")

    def _reply_with(self, number, **fields):
        details = self.server.details.get(number, {})
        schema = self.server.schemas[number - 1]
        serialized = self.server.serializes and "format=serialized" in self.path
        if details.get("schemaType") == "PROTOBUF" and not serialized:
            schema = 'syntax = "proto3";\nmessage AsText {}\n'
        self._reply(200, schema=schema, **details, **fields)

    def _reply(self, status, **fields):
        self._send(status, json.dumps(fields).encode())

    def _send(self, status, body):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
