"""Prices and context windows, from genai-prices' bundled data."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from reprise.actors.deciders.budget import Price
from reprise.events.config import Endpoint, address, provider
from reprise.events.model import Usage

if TYPE_CHECKING:
    import genai_prices

_BUCKET = 8000  # price tiers start at multiples of this many input tokens


class Listing(NamedTuple):
    """Where a model's price is looked up: under the vendor at its URL, or else the one whose gateway that may be."""

    name: str
    url: str
    vendor: str


def listing(model: str, endpoints: Mapping[str, Endpoint], environ: Mapping[str, str]) -> Listing:
    if not (prefix := provider(model)):
        return Listing(model, "", "anthropic")
    return Listing(model.partition(":")[2], address(model, endpoints, environ), "openai" if prefix == "openai" else "")


def _calculate(model: Listing, usage: Usage) -> "genai_prices.types.PriceCalculation | None":
    if not (model.url or model.vendor):
        return None
    import genai_prices  # with pydantic and an HTTP library, it would be 40% of the daemon's start

    counted = genai_prices.Usage(
        input_tokens=usage.input + usage.cache_write + usage.cache_read,  # it counts cached tokens as input too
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


@lru_cache(maxsize=1024)
def _rates(model: Listing, bucket: int) -> tuple[float, ...] | None:
    """Dollars for a token of input, cache write, cache read and output, in a request of about this size."""
    size = bucket * _BUCKET or 1
    probes = (Usage(input=size), Usage(cache_write=size), Usage(cache_read=size), Usage(input=size, output=size))
    results = [result for usage in probes if (result := _calculate(model, usage))]
    if not results:
        return None
    return tuple(float(price / size) for price in (*(r.input_price for r in results[:3]), results[3].output_price))


def _rates_for(model: Listing, input_tokens: int) -> tuple[float, ...] | None:
    return _rates(model, -(-input_tokens // _BUCKET))


def worst_case(model: Listing, input_tokens: int) -> Price | None:
    rates = _rates_for(model, input_tokens)
    return Price(max(rates[:3]), rates[3]) if rates else None


def priced(model: Listing, usage: Usage) -> Usage:
    counts = (usage.input, usage.cache_write, usage.cache_read, usage.output)
    rates = _rates_for(model, sum(counts[:3]))
    return (
        replace(usage, cost=round(sum(n * rate for n, rate in zip(counts, rates, strict=True)), 9)) if rates else usage
    )


@lru_cache(maxsize=256)
def window(model: Listing) -> int:
    result = _calculate(model, Usage(input=1))
    return (result.model.context_window or 0) if result else 0
