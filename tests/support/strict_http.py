"""What the strict servers share: a loopback HTTP server, and the way in which they refuse a request."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Refused(Exception):
    pass


def need(condition, complaint):
    if not condition:
        raise Refused(complaint)


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, api, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.api = api
        self.url = f"http://127.0.0.1:{self.server_port}"

    def start(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up at any time
            super().handle_error(request, client_address)


class JsonHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def read_body(self):
        return self.rfile.read(int(self.headers["content-length"]))

    def lowercase_headers(self):
        return {name.lower(): value for name, value in self.headers.items()}

    def send(self, status, payload, kind, headers, drop=False):
        """With `drop`, the connection ends a byte short of the promised length."""
        length = len(payload)
        if drop:
            length += 1
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)
        self.close_connection = drop

    def send_json(self, status, body, headers=None):
        self.send(status, json.dumps(body).encode(), "application/json", headers or {})
