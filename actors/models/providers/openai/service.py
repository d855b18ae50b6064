"""Calls to OpenAI and compatible servers, through the SDK's client, with a body that is already encoded."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.json import decode, encode

from reprise.actors.models.bodies import Json, system_and_tool, visible_blocks
from reprise.actors.models.exchange import Exchange, ServiceFault, setup_fault
from reprise.actors.models.faults import classify, malformed, unreachable
from reprise.actors.models.prices import Listing
from reprise.actors.models.provider import CallSettings
from reprise.actors.models.providers.openai.chat import ChatApi
from reprise.actors.models.providers.openai.common import Api, StreamFailure, origin
from reprise.actors.models.providers.openai.responses import ResponsesApi
from reprise.actors.models.target import Target

if TYPE_CHECKING:
    import openai

KEY = "OPENAI_API_KEY"
OPENAI_URL = "https://api.openai.com/v1"
APIS: dict[str, Api] = {"chat": ChatApi(), "responses": ResponsesApi()}
MIN_REDACTED_CHARS = 8  # a shorter key may be an ordinary word
_NO_CREDIT = re.compile(r"insufficient.(quota|balance|credits)|billing_hard_limit", re.IGNORECASE)
_ABOUT_IMAGES = re.compile(r"image|multi-?modal|\bvision", re.IGNORECASE)
_REFUSED = re.compile(r"invalid|policy|context_length|mismatch|image")


class _Server(NamedTuple):
    url: str
    key_env: str  # "" if it takes no key
    key: str
    from_settings: bool  # it is an endpoint with a URL of its own


class OpenAi:
    sdk = "openai"
    key_names = (KEY,)
    fits_window = True

    def missing_key(self, target: Target) -> str:
        server = _server(target)
        if _needs_key(server) and not server.key:
            return f"there is no API key for {target.model}: set {server.key_env}"
        if not (server.key.isascii() and server.key.isprintable()):
            return f"{server.key_env} is not an API key: it should be one line of plain ASCII"
        return ""

    def listing(self, target: Target) -> Listing:
        url = _server(target).url
        if target.prefix == "openai":
            return Listing(target.name, url, vendor="openai")
        return Listing(target.name, url)

    def options(self, target: Target, settings: CallSettings) -> Json:
        """`fields` go into the body. The rest says how the conversation is written there."""
        api = target.endpoint.api if target.endpoint else "responses"
        fields = {"model": target.name, "stream": True, **APIS[api].fields(target.name, settings)}
        return {"api": api, "blind": settings.blind, "fields": fields}

    def body(self, exchange: Exchange) -> bytes:
        request = exchange.request
        api = APIS[request.options["api"]]
        own = origin(request.options)
        blind = request.options["blind"]

        def convert(encoded: bytes) -> bytes:
            message = decode(encoded)
            blocks = visible_blocks(message, own, blind)
            if message["role"] == "user":
                return _joined(api.user_items(blocks))
            return _joined(api.assistant_items(blocks, exchange.model))

        fields = dict(request.options["fields"])
        first: list[bytes] = []
        if prompt := system_and_tool(request):
            system, tool = prompt
            tool["parameters"] = tool.pop("input_schema")
            fields |= api.prompt_fields(system, tool)
            first = [encode(item) for item in api.prompt_items(system)]
        messages = first + exchange.cache.convert(request, f"{own} {blind}", convert)
        return b'%b,"%b":[%b]}' % (encode(fields)[:-1], api.messages_field, b",".join(messages))

    async def complete(self, exchange: Exchange) -> None:
        import openai

        from reprise.actors.models.clients import client_for

        if advice := self.missing_key(exchange.target):
            raise setup_fault(advice)
        server = _server(exchange.target)
        client = client_for(_connect, "OPENAI_", _client_environ(server, exchange.target.environ))
        api = APIS[exchange.request.options["api"]]
        body = self.body(exchange)
        headers: dict[str, Any] = exchange.headers
        if not server.key:
            headers["Authorization"] = openai.omit
        try:
            stream = await client.post(
                api.path,
                content=body,
                options={"headers": headers},
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with stream:
                reader = api.reader(exchange)
                async for event in stream:
                    reader.read(event)
            reader.finish()
        except openai.APIStatusError as error:
            refusal = _Refusal(error.status_code, error.body or error.message, error.response.headers)
            raise _fault(refusal, server, exchange.model, body) from error
        except openai.APIConnectionError as error:
            raise unreachable(client.base_url.host, error) from error
        except (openai.APIError, StreamFailure) as error:
            raise _fault(_Refusal(0, error.body, {}), server, exchange.model, body) from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise malformed(error) from error


def _joined(items: Iterable[Json]) -> bytes:
    return b",".join(map(encode, items))


def _server(target: Target) -> _Server:
    endpoint = target.endpoint
    url = ""
    key_env = ""
    if endpoint:
        url = endpoint.url
        key_env = endpoint.key_env
    from_settings = bool(url)
    if not from_settings and target.prefix == "openai":
        url = target.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        key_env = key_env or KEY
    return _Server(url, key_env, target.environ.get(key_env, "").strip(), from_settings)


def _needs_key(server: _Server) -> bool:
    if server.from_settings:
        return bool(server.key_env)
    return server.url.startswith(OPENAI_URL)


def _client_environ(server: _Server, environ: Mapping[str, str]) -> dict[str, str]:
    if server.from_settings:  # OpenAI's key, organisation and headers are not this server's
        environ = {name: value for name, value in environ.items() if not name.startswith("OPENAI_")}
    return {**environ, KEY: server.key or "none", "OPENAI_BASE_URL": server.url}


def _connect() -> "openai.AsyncOpenAI":
    import openai

    return openai.AsyncOpenAI(max_retries=0)


class _Refusal(NamedTuple):
    status: int  # 0 for an error inside a 200 stream
    detail: Any
    headers: Mapping[str, str]


def _fault(refusal: _Refusal, server: _Server, model: str, body: bytes) -> ServiceFault:
    detail = refusal.detail
    if not isinstance(detail, dict):
        detail = {"message": detail}
    message = str(detail.get("message") or detail)
    if len(server.key) >= MIN_REDACTED_CHARS:
        message = message.replace(server.key, f"[redacted ${server.key_env}]")
    code = f"{detail.get('code')} {detail.get('type')}"
    status = refusal.status or _status_of(code)
    if _NO_CREDIT.search(f"{code} {message}"):
        status = 402
    fault = classify(status, message, refusal.headers, model, _key_fix(server))
    if status in (400, 404, 422, 500) and _ABOUT_IMAGES.search(message) and b'"image_url":' in body:
        message = f"the model takes no images, so they are left out from now on: {fault.message}"
        return ServiceFault("transient", message, refused_images=True)
    return fault


def _status_of(code: str) -> int:
    """Return the HTTP status that an error inside a 200 stream stands for. It may have a code and no status."""
    if re.match(r"[45]\d\d ", code):
        return int(code[:3])
    if "rate_limit" in code:
        return 429
    if _REFUSED.search(code):
        return 400
    return 500


def _key_fix(server: _Server) -> str:
    if server.key_env == KEY:
        return f"{KEY}, or run `reprise login openai`"
    return server.key_env or "the endpoint's key_env"
