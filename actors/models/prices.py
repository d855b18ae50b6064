"""Prices and context windows, from genai-prices' bundled data."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from reprise.actors.deciders.budget import Price
from reprise.events.model import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_BUCKET = 8000  # price tiers start at multiples of this many input tokens


class Listing(NamedTuple):
    """Where a model's price is looked up: under the vendor at its URL, or else the one whose gateway that may be.

    With neither, the model has no price.
    """

    name: str
    url: str = ""
    vendor: str = ""


class _Rates(NamedTuple):
    """Dollars for each token."""

    input: float
    cache_write: float
    cache_read: float
    output: float


def worst_case(model: Listing, input_tokens: int) -> Price | None:
    rates = _rates_for(model, input_tokens)
    if rates is None:
        return None
    return Price(max(rates.input, rates.cache_write, rates.cache_read), rates.output)


def priced(model: Listing, usage: Usage) -> Usage:
    """Return the usage with its cost, if the model has a price."""
    rates = _rates_for(model, _all_input(usage))
    if rates is None:
        return usage
    costs = (
        usage.input * rates.input,
        usage.cache_write * rates.cache_write,
        usage.cache_read * rates.cache_read,
        usage.output * rates.output,
    )
    return replace(usage, cost=round(sum(costs), 9))


@lru_cache(maxsize=256)
def window(model: Listing) -> int:
    """Return the model's context window, or 0 if it is not known."""
    result = _calculate(model, Usage(input=1))
    if result is None:
        return 0
    return result.model.context_window or 0


def _all_input(usage: Usage) -> int:
    return usage.input + usage.cache_write + usage.cache_read


def _rates_for(model: Listing, input_tokens: int) -> _Rates | None:
    size = math.ceil(input_tokens / _BUCKET) * _BUCKET
    return _rates(model, size or 1)


@lru_cache(maxsize=1024)
def _rates(model: Listing, size: int) -> _Rates | None:
    """Return the rates in a request with this many tokens of input."""
    plain = _calculate(model, Usage(input=size))
    written = _calculate(model, Usage(cache_write=size))
    read = _calculate(model, Usage(cache_read=size))
    answered = _calculate(model, Usage(input=size, output=size))
    if not (plain and written and read and answered):
        return None
    return _Rates(
        input=float(plain.input_price / size),
        cache_write=float(written.input_price / size),
        cache_read=float(read.input_price / size),
        output=float(answered.output_price / size),
    )


def _calculate(model: Listing, usage: Usage) -> "PriceCalculation | None":
    if not (model.url or model.vendor):
        return None
    import genai_prices  # with pydantic and an HTTP library, it would be 40% of the daemon's start

    counted = genai_prices.Usage(
        input_tokens=_all_input(usage),  # it counts cached tokens as input too
        cache_write_tokens=usage.cache_write,
        cache_read_tokens=usage.cache_read,
        output_tokens=usage.output,
    )
    if model.url:
        with suppress(LookupError):
            return genai_prices.calc_price(counted, model.name, provider_api_url=model.url)
    if model.vendor:
        with suppress(LookupError):
            return genai_prices.calc_price(counted, model.name, provider_id=model.vendor)
    return None
