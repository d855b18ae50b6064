"""One request to a model, and its reply as it comes in. Every provider fills in the same thing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from reprise.events.config import Endpoint, provider
from reprise.events.model import Block, ModelRequested, Purpose, Usage
from reprise.projections.conversation import Request
from reprise.projections.session import Session


@dataclass
class Exchange:
    session: str
    purpose: Purpose
    request: Request
    environ: Mapping[str, str]
    script: str = ""
    endpoints: dict[str, Endpoint] = field(default_factory=dict)
    event: int = 0  # its `model_requested`
    blocks: list[Block] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    streamed: dict[str, list[str]] = field(default_factory=dict)  # text, thinking and code so far, for a watcher
    stop: str = ""

    def so_far(self) -> dict[str, str]:
        return {kind: "".join(pieces) for kind, pieces in self.streamed.items()}

    @property
    def model(self) -> str:
        return str(self.request.options["model"])

    @property
    def provider(self) -> str:
        return provider(self.model)

    @property
    def headers(self) -> dict[str, str]:
        return {"x-reprise-session": self.session, "x-reprise-purpose": self.purpose}


def arguments(source: str) -> dict[str, Any]:
    try:
        value = json.loads(source, strict=False)  # small models leave line breaks unescaped
    except ValueError:  # cut off by max_tokens
        value = None
    return value if isinstance(value, dict) else {"unreadable": source}


@dataclass
class ServiceFault(Exception):
    kind: Literal["transient", "rate_limit", "overflow", "fatal", "cancelled"]
    message: str
    retry_after_s: float = 0.0
    window: int = 0


def exchange_for(state: Session, event: ModelRequested, event_id: int, environ: Mapping[str, str]) -> Exchange:
    """The call for the `model_requested` event that has just been applied to `state`."""
    config = state.config
    return Exchange(state.id, event.purpose, state.request(event), environ, config.script, config.endpoints, event_id)
