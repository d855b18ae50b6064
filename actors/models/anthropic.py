"""The Messages API, through the SDK's client, with a body that is already encoded."""

import json
from typing import Any

import anthropic
import httpx2

from reprise.actors.models.clients import client_for
from reprise.actors.models.exchange import Exchange, ServiceFault, arguments
from reprise.actors.models.faults import classify, malformed, unreachable
from reprise.events.model import Usage

KEY = "ANTHROPIC_API_KEY"
_TEXT_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}
# An error inside a 200 stream has a type and no status.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
}


def _connect() -> anthropic.AsyncAnthropic:
    return anthropic.AsyncAnthropic(max_retries=0, open_telemetry=False)


async def complete(exchange: Exchange) -> None:
    client = client_for(_connect, "ANTHROPIC_", exchange.environ)
    if not (client.api_key or client.auth_token or client.credentials):
        raise ServiceFault("fatal", f"there is no API key: set {KEY}, or run `reprise login`")
    try:
        stream = await client.post(
            "/v1/messages",
            content=exchange.request.body(),
            options={"headers": exchange.headers},
            cast_to=object,
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )
        async with stream:
            reader = _Reader(exchange)
            async for item in stream.raw_events(stream.response):
                if item.data:
                    reader.read(json.loads(item.data))
    except anthropic.APIStatusError as error:
        detail = error.body.get("error") if isinstance(error.body, dict) else None
        message = str(detail.get("message")) if isinstance(detail, dict) else error.message
        raise classify(error.status_code, message, error.response.headers, exchange.model, KEY) from error
    except (anthropic.APIConnectionError, httpx2.TransportError) as error:
        raise unreachable(client.base_url.host, error) from error
    except (ValueError, LookupError, TypeError) as error:
        raise malformed(error) from error


class _Reader:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.usage: dict[str, Any] = {}
        self.pieces: dict[str, list[str]] = {}
        self.stop = ""

    def read(self, event: dict[str, Any]) -> None:
        exchange = self.exchange
        match event["type"]:
            case "message_start":
                self.count(event["message"]["usage"])
            case "content_block_start":
                exchange.blocks.append(event["content_block"])
            case "content_block_delta":
                delta = event["delta"]
                if field := _TEXT_DELTAS.get(delta["type"], "partial_json" if "partial_json" in delta else ""):
                    self.pieces.setdefault(field, []).append(delta[field])
                    exchange.streamed.setdefault(field.replace("partial_json", "code"), []).append(delta[field])
            case "content_block_stop":
                self.close_block()
            case "message_delta":
                self.count(event.get("usage") or {})
                self.stop = event["delta"].get("stop_reason") or ""
            case "message_stop":
                exchange.stop = self.stop
            case "error":
                error = event["error"]
                raise classify(_STATUSES.get(error["type"], 529), error["message"], {}, exchange.model, KEY)

    def close_block(self) -> None:
        block, pieces, self.pieces = self.exchange.blocks[-1], self.pieces, {}
        source = "".join(pieces.pop("partial_json", []))
        for field, parts in pieces.items():
            block[field] = block.get(field, "") + "".join(parts)
        if source:
            block["input"] = arguments(source)

    def count(self, usage: dict[str, Any]) -> None:
        self.usage |= {name: value for name, value in usage.items() if value is not None}
        names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
        self.exchange.usage = Usage(*(int(self.usage.get(name, 0)) for name in names))
