"""What an HTTP error from a model service means for the call, in words that name the fix."""

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Mapping

from reprise.actors.models.exchange import ServiceFault
from reprise.events.text import clean, shorten

_TOO_LONG = re.compile(
    r"prompt (is )?too long|prompt exceeds max|exceeds? (the )?(available )?context (limit|window|size|length)"
    r"|maximum (context|model|prompt) length|tokens exceed the configured limit|than the (model's )?context length"
    r"|input token count .*exceeds|reduce the length of the messages",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"> (\d+) maximum|(?:maximum (?:context|prompt) length is |model length of |configured limit of "
    r"|(?:context size|context length|tokens allowed) \()(\d+)"
)

_LOGINS = {"ANTHROPIC_API_KEY": ", or run `reprise login`", "OPENAI_API_KEY": ", or run `reprise login openai`"}


def classify(status: int, message: str, headers: Mapping[str, str], model: str, key_name: str) -> ServiceFault:
    message = shorten(" ".join(clean(message).split()), 600)
    said = f"the model service answered {status}: {message}"
    if status == 413 or (status == 400 and _TOO_LONG.search(message)):
        named = _WINDOW.search(message)
        return ServiceFault("overflow", said, window=int(named[1] or named[2]) if named else 0)
    if status == 401:
        fix = f"fix {key_name}{_LOGINS.get(key_name, '')}"
        return ServiceFault("fatal", f"the API key was refused (401: {message}): {fix}")
    if status == 402:
        return ServiceFault("fatal", f"the account has no credit or quota left ({message}): add some, then resume")
    if status == 404:
        return ServiceFault(
            "fatal", f"the model {model!r} was not found (404: {message}): check --model, and the base URL"
        )
    if status in (408, 409, 429) or status >= 500:
        return ServiceFault("rate_limit" if status == 429 else "transient", said, _retry_after_s(headers))
    return ServiceFault("fatal", said)


def unreachable(host: str, error: Exception) -> ServiceFault:
    cause = error.__cause__ or error
    return ServiceFault("transient", f"the connection to {host} failed: {str(cause) or type(cause).__name__}")


def malformed(error: Exception) -> ServiceFault:
    return ServiceFault("transient", f"the model service sent a malformed stream: {error!r}")


def _retry_after_s(headers: Mapping[str, str]) -> float:
    """The header holds seconds or an HTTP date. One that holds neither is as good as none."""
    value = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(value)) else 0.0
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
