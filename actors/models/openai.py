"""OpenAI and compatible servers, through the SDK's client, with a body that is already encoded."""

import re
from collections.abc import Mapping
from typing import Any

import openai

from reprise.actors.models.clients import client_for
from reprise.actors.models.exchange import Exchange, ServiceFault
from reprise.actors.models.faults import classify, malformed, unreachable
from reprise.actors.models.openai_streams import ChatReader, Failure, ResponsesReader
from reprise.events.config import OPENAI_URL, address
from reprise.projections.conversation import NO_IMAGES

KEY = "OPENAI_API_KEY"
_NO_CREDIT = re.compile(r"insufficient.(quota|balance|credits)|billing_hard_limit", re.IGNORECASE)
_ABOUT_IMAGES = re.compile(r"image|multi-?modal|\bvision", re.IGNORECASE)
# An error inside a 200 stream may have a code and no status.
_REFUSED = re.compile(r"invalid|policy|context_length|mismatch|image")


def _connect() -> openai.AsyncOpenAI:
    return openai.AsyncOpenAI(max_retries=0)


async def complete(exchange: Exchange) -> None:
    environ, endpoint = exchange.environ, exchange.endpoints.get(exchange.provider)
    url, key_env = address(exchange.model, exchange.endpoints, environ), endpoint.key_env if endpoint else ""
    if named := bool(endpoint and endpoint.url):  # OpenAI's key, organisation and headers are not this server's
        environ = {name: value for name, value in environ.items() if not name.startswith("OPENAI_")}
    else:
        key_env = key_env or KEY
    key = exchange.environ.get(key_env, "").strip()
    if not key and (key_env if named else url.startswith(OPENAI_URL)):
        raise ServiceFault("fatal", f"there is no API key for {exchange.model}: set {key_env}")
    if not (key.isascii() and key.isprintable()):
        raise ServiceFault("fatal", f"{key_env} is not an API key: it should be one line of plain ASCII")
    client = client_for(_connect, "OPENAI_", dict(environ) | {KEY: key or "none", "OPENAI_BASE_URL": url})
    chat = exchange.request.options["api"] == "chat"
    body = exchange.request.body()

    def fault(status: int, detail: Any, headers: Mapping[str, str]) -> ServiceFault:
        detail = detail if isinstance(detail, dict) else {"message": detail}
        message = str(detail.get("message") or detail)
        message = message.replace(key, f"[redacted ${key_env}]") if len(key) >= 8 else message
        code = f"{detail.get('code')} {detail.get('type')}"
        status = status or (int(code[:3]) if re.match(r"[45]\d\d ", code) else 0)
        status = status or (429 if "rate_limit" in code else 400 if _REFUSED.search(code) else 500)
        if _NO_CREDIT.search(f"{code} {message}"):
            status = 402
        found = classify(status, message, headers, exchange.model, key_env or "the endpoint's key_env")
        if status in (400, 404, 422, 500) and _ABOUT_IMAGES.search(message) and b'"image_url":' in body:
            return ServiceFault("transient", f"{NO_IMAGES}: {found.message}")
        return found

    try:
        stream = await client.post(
            "/chat/completions" if chat else "/responses",
            content=body,
            options={"headers": {**exchange.headers, **({} if key else {"Authorization": openai.omit})}},
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )
        async with stream:
            reader = ChatReader(exchange) if chat else ResponsesReader(exchange)
            async for event in stream:
                reader.read(event)
        reader.finish()
    except openai.APIStatusError as error:
        raise fault(error.status_code, error.body or error.message, error.response.headers) from error
    except openai.APIConnectionError as error:
        raise unreachable(client.base_url.host, error) from error
    except (openai.APIError, Failure) as error:
        raise fault(0, error.body, {}) from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise malformed(error) from error
