"""Calling a model once. Retries and budgets are the deciders' business, so they are the same for every provider."""

import gc
import importlib
import json
from types import ModuleType

import trio
from msgspec.structs import replace

from reprise.actors.models import prices
from reprise.actors.models.exchange import Exchange, ServiceFault
from reprise.events.config import unknown_endpoint
from reprise.events.model import ModelFailed, ModelReplied
from reprise.events.text import encodable


def _import(name: str, owns_process: bool) -> ModuleType:
    if not owns_process:
        return importlib.import_module(f"{__name__}.{name}")
    gc.disable()  # an SDK makes many objects and frees none
    try:
        return importlib.import_module(f"{__name__}.{name}")
    finally:
        gc.freeze()
        gc.enable()


class Models:
    def __init__(self) -> None:
        self._providers: dict[str, ModuleType] = {}
        self._loading = trio.Lock()
        self.owns_process = False  # only the daemon may tune the collector

    async def complete(self, exchange: Exchange) -> None:
        if fault := unknown_endpoint(exchange.model, exchange.endpoints):
            raise ServiceFault("fatal", fault)
        name = {"": "anthropic", "script": "scripted"}.get(exchange.provider, "openai")
        if name not in self._providers:
            async with self._loading:  # an SDK takes most of a second to import, so the daemon does not wait for it
                self._providers[name] = self._providers.get(name) or await trio.to_thread.run_sync(
                    _import, name, self.owns_process
                )
        await self._providers[name].complete(exchange)

    async def call(self, call: int, exchange: Exchange, scope: trio.CancelScope) -> ModelReplied | ModelFailed:
        fault = ServiceFault("cancelled", "the call was cancelled")
        with scope:
            try:
                await self.complete(exchange)
                fault = ServiceFault("transient", "the reply ended before it was complete")
            except ServiceFault as error:
                fault = error
        usage, model = exchange.usage, prices.listing(exchange.model, exchange.endpoints, exchange.environ)
        if exchange.stop:
            blocks = json.loads(encodable(json.dumps(exchange.blocks, ensure_ascii=False)))
            window = prices.window(model)
            return ModelReplied(call, exchange.purpose, blocks, exchange.stop, prices.priced(model, usage), window)
        # A broken stream never reports its output, so that is estimated from what arrived.
        output = min(
            max(usage.output, sum(map(len, exchange.so_far().values())) // 3), exchange.request.options["max_tokens"]
        )
        usage = prices.priced(model, replace(usage, output=output))
        return ModelFailed(call, fault.kind, fault.message, usage, fault.retry_after_s, fault.window)
