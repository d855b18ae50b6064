"""The Messages API, through the SDK's client, with a body that is already encoded."""

import json
import re
from typing import TYPE_CHECKING, Any

from reprise.actors.models.bodies import Json, messages_body
from reprise.actors.models.exchange import Exchange, ServiceFault, arguments, setup_fault
from reprise.actors.models.faults import classify, malformed, unreachable
from reprise.actors.models.prices import Listing
from reprise.actors.models.provider import CallSettings, Provider
from reprise.actors.models.target import Target
from reprise.events.model import Usage

if TYPE_CHECKING:
    import anthropic

KEY_FIX = "ANTHROPIC_API_KEY, or run `reprise login`"
# Claude 4.0 to 4.5 take a thinking budget and refuse adaptive thinking; later models do the reverse.
_TAKES_A_BUDGET = re.compile(r"claude-(opus|sonnet|haiku)-4(-[015])?(-\d{8})?")
THINKING_BUDGET = 4096
_TEXT_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}
# An error inside a 200 stream has a type and no status.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
}
_OVERLOADED = 529


class Anthropic:
    sdk = "anthropic"
    key_names = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    fits_window = False

    def missing_key(self, target: Target) -> str:
        if any(target.environ.get(name) for name in self.key_names):
            return ""
        return f"there is no API key: set {KEY_FIX}"

    def listing(self, target: Target) -> Listing:
        return Listing(target.model, vendor="anthropic")

    def options(self, target: Target, settings: CallSettings) -> Json:
        options: Json = {"stream": True}
        if not _TAKES_A_BUDGET.fullmatch(target.model):
            options["thinking"] = {"type": "adaptive", "display": "summarized"}
        elif settings.max_tokens > THINKING_BUDGET:
            options["thinking"] = {"type": "enabled", "budget_tokens": THINKING_BUDGET}
        if settings.effort:
            options["output_config"] = {"effort": settings.effort}
        if not settings.fresh:
            options["cache_control"] = {"type": "ephemeral"}
        return options

    def body(self, exchange: Exchange) -> bytes:
        return messages_body(exchange.request, exchange.cache)

    async def complete(self, exchange: Exchange) -> None:
        import anthropic
        import httpx2

        from reprise.actors.models.clients import client_for

        client = client_for(_connect, "ANTHROPIC_", exchange.target.environ)
        advice = self.missing_key(exchange.target)
        if advice and not client.credentials:  # the SDK has other sources of credentials than a key
            raise setup_fault(advice)
        try:
            stream = await client.post(
                "/v1/messages",
                content=self.body(exchange),
                options={"headers": exchange.headers},
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
            async with stream:
                reader = _MessagesReader(exchange)
                async for item in stream.raw_events(stream.response):
                    if item.data:
                        reader.read(json.loads(item.data))
        except anthropic.APIStatusError as error:
            raise _status_fault(error, exchange.model) from error
        except (anthropic.APIConnectionError, httpx2.TransportError) as error:
            raise unreachable(client.base_url.host, error) from error
        except (ValueError, LookupError, TypeError) as error:
            raise malformed(error) from error


def _connect() -> "anthropic.AsyncAnthropic":
    import anthropic

    return anthropic.AsyncAnthropic(max_retries=0, open_telemetry=False)


def _status_fault(error: "anthropic.APIStatusError", model: str) -> ServiceFault:
    message = error.message
    if isinstance(error.body, dict) and isinstance(error.body.get("error"), dict):
        message = str(error.body["error"].get("message"))
    return classify(error.status_code, message, error.response.headers, model, KEY_FIX)


class _MessagesReader:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.usage: dict[str, Any] = {}
        self.pieces: dict[str, list[str]] = {}  # of the open block, by field
        self.stop = ""

    def read(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self.count(event["message"]["usage"])
            case "content_block_start":
                self.exchange.blocks.append(event["content_block"])
            case "content_block_delta":
                self.read_delta(event["delta"])
            case "content_block_stop":
                self.close_block()
            case "message_delta":
                self.count(event.get("usage") or {})
                self.stop = event["delta"].get("stop_reason") or ""
            case "message_stop":
                self.exchange.stop = self.stop
            case "error":
                error = event["error"]
                status = _STATUSES.get(error["type"], _OVERLOADED)
                raise classify(status, error["message"], {}, self.exchange.model, KEY_FIX)

    def read_delta(self, delta: Json) -> None:
        if field := _TEXT_DELTAS.get(delta["type"]):
            kind = field
        elif "partial_json" in delta:
            field = "partial_json"
            kind = "code"
        else:
            return
        self.pieces.setdefault(field, []).append(delta[field])
        self.exchange.show(kind, delta[field])

    def close_block(self) -> None:
        block = self.exchange.blocks[-1]
        source = "".join(self.pieces.pop("partial_json", []))
        for field, parts in self.pieces.items():
            block[field] = block.get(field, "") + "".join(parts)
        if source:
            block["input"] = arguments(source)
        self.pieces = {}

    def count(self, usage: Json) -> None:
        for name, value in usage.items():
            if value is not None:
                self.usage[name] = value
        self.exchange.usage = Usage(
            input=int(self.usage.get("input_tokens", 0)),
            cache_write=int(self.usage.get("cache_creation_input_tokens", 0)),
            cache_read=int(self.usage.get("cache_read_input_tokens", 0)),
            output=int(self.usage.get("output_tokens", 0)),
        )


PROVIDER: Provider = Anthropic()
