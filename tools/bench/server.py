"""A loopback Messages API whose model is a script that takes a fixed time to reply."""

import itertools
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

BYTES_PER_TOKEN = 4
NOMINAL_INPUT_TOKENS = 10
_STEP = b'"tool_use_id"'


@dataclass
class SeenRequest:
    body: bytes  # emptied once the reply has been chosen
    purpose: str
    arrived: float
    size: int
    answered: float = 0.0

    @property
    def step(self) -> int:
        """How many tool results it holds. They are counted without parsing, so that the server takes little CPU."""
        return self.body.count(_STEP)


class Code(str):
    """A reply that runs a cell. A plain str is a final answer."""


Policy = Callable[[SeenRequest], str]


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 1024
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ids = itertools.count()
        self.play(lambda request: "done")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, policy: Policy, delay_s: float = 0.025, counting: bool = False) -> None:
        """Reply by this policy from now on, and forget the requests so far.

        With `counting`, replies say how long the request was, so that the context fills.
        """
        self.policy = policy
        self.delay_s = delay_s
        self.counting = counting
        self.requests: list[SeenRequest] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Says nothing, since a harness may hang up at any time."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # nothing is sent until the flush
    server: ModelServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        arrived = time.monotonic()
        request = SeenRequest(body, self._purpose(body), arrived, len(body))
        self.server.requests.append(request)
        reply = self.server.policy(request)
        input_tokens = NOMINAL_INPUT_TOKENS
        if self.server.counting:
            input_tokens = request.size // BYTES_PER_TOKEN
        payload = _event_stream(next(self.server.ids), reply, input_tokens).encode()
        request.body = b""
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)
        due = arrived + self.server.delay_s
        time.sleep(max(0.0, due - time.monotonic()))
        request.answered = time.monotonic()
        self.wfile.flush()

    def _purpose(self, body: bytes) -> str:
        """Returns what the request is for. A peer sends no header, but offers its tools only in a turn."""
        if purpose := self.headers.get("x-reprise-purpose"):
            return purpose
        if b'"input_schema"' in body:
            return "turn"
        return "other"


def _event_stream(id: int, reply: str, input_tokens: int) -> str:
    block: dict[str, Any]
    if isinstance(reply, Code):
        block = {"type": "tool_use", "id": f"toolu_{id:08d}", "name": "ipython", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"code": reply})}
        stop = "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": reply}
        stop = "end_turn"
    usage = {"input_tokens": input_tokens, "output_tokens": 5}
    message = {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
        "usage": usage,
    }
    events: list[dict[str, Any]] = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
