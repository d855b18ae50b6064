"""A loopback Messages API whose model is a script that takes a fixed time to reply."""

import itertools
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_STEP = b'"tool_use_id"'


@dataclass
class Visit:
    body: bytes
    purpose: str
    arrived: float
    size: int
    answered: float = 0.0

    @property
    def step(self) -> int:
        """Counted without parsing, so that the server takes little of the machine."""
        return self.body.count(_STEP)


class Code(str):
    """A reply that runs a cell. A plain str is a final answer."""


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 1024
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.ids = f"http://127.0.0.1:{self.server_port}", itertools.count()
        self.play(lambda visit: "done")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, policy: Callable[[Visit], str], delay_s: float = 0.025, counting: bool = False) -> None:
        """With `counting`, replies say how long the request was, so that the context fills."""
        self.policy, self.delay_s, self.counting = policy, delay_s, counting
        self.visits: list[Visit] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A harness may hang up at any time."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: ModelServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        arrived = time.monotonic()
        purpose = self.headers.get("x-reprise-purpose") or ("turn" if b'"input_schema"' in body else "other")
        visit = Visit(body, purpose, arrived, len(body))
        self.server.visits.append(visit)
        payload = self.stream(self.server.policy(visit), visit.size // 4 if self.server.counting else 10).encode()
        visit.body = b""
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)
        time.sleep(max(0.0, visit.arrived + self.server.delay_s - time.monotonic()))
        visit.answered = time.monotonic()
        self.wfile.flush()

    def stream(self, reply: str, input_tokens: int) -> str:
        id = next(self.server.ids)
        block: dict[str, Any] = {"type": "text", "text": ""}
        delta, stop = {"type": "text_delta", "text": reply}, "end_turn"
        if isinstance(reply, Code):
            block = {"type": "tool_use", "id": f"toolu_{id:08d}", "name": "ipython", "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": json.dumps({"code": reply})}, "tool_use"
        usage = {"input_tokens": input_tokens, "output_tokens": 5}
        message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        events: list[dict[str, Any]] = [
            {"type": "message_start", "message": {**message, "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ]
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
