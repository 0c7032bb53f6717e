"""A Schema Registry on loopback, with the routes of Confluent's API that its clients use."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas = []
        self.down = False
        self.refused = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if not re.fullmatch(r"/subjects/[^/]+/versions", urlsplit(self.path).path):
            return self._reply(404, error_code=404, message="HTTP 404 Not Found")
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
        if schema not in self.server.schemas:
            self.server.schemas.append(schema)
        return self._reply(200, id=self.server.schemas.index(schema) + 1)

    def do_GET(self):
        found = re.fullmatch(r"/schemas/ids/(\d+)", urlsplit(self.path).path)
        if self.server.down:
            self.server.refused += 1
            return self._reply(500, error_code=50001, message="Error in the backend data store")
        if found is None:
            return self._reply(404, error_code=404, message="HTTP 404 Not Found")
        if not 0 < int(found[1]) <= len(self.server.schemas):
            return self._reply(404, error_code=40403, message="Schema not found")
        return self._reply(200, schema=self.server.schemas[int(found[1]) - 1])

    def _reply(self, status, **fields):
        body = json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
