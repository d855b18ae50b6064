"""A session's events, and what it is writing right now, as updates for an editor."""

import re
from collections.abc import Iterator
from typing import Any

from acp import schema

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.model import ModelFailed, ModelReplied, ModelRequested
from reprise.events.record import Record
from reprise.events.session import MessageReceived, SessionCreated, TurnEnded
from reprise.events.views import Live
from reprise.tools.progress import describe, excerpt, remarks

CHUNKS = {"thinking": schema.AgentThoughtChunk, "text": schema.AgentMessageChunk, "user": schema.UserMessageChunk}


def chunk(kind: str, text: str, message: object) -> Any:
    return CHUNKS[kind](content=schema.TextContentBlock(text=text), message_id=f"{kind}-{message}")


def fenced(text: str, language: str = "") -> str:
    """Editors render Markdown. Code and output stay literal inside a fence longer than any that they hold."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


class Updates:
    def __init__(self) -> None:
        self.request, self.shown = 0, dict[str, str]()  # the reply under way, and what the editor has of it
        self.cell, self.code, self.output = 0, "", ""
        self.prompt: str | None = None  # the editor shows its own

    def live(self, live: Live) -> Iterator[Any]:
        if live.event and live.event == self.request:
            yield from (*self._more("thinking", live.thinking), *self._more("text", live.text))
        elif live.event and live.event == self.cell and live.output != self.output:
            self.output = live.output
            yield schema.ToolCallProgress(tool_call_id=f"cell-{self.cell}", content=self._content(live.output))

    def event(self, record: Record) -> Iterator[Any]:
        match event := record.event:
            case MessageReceived(sender="user") if event.text == self.prompt:
                self.prompt = None
            case MessageReceived(sender="user"):
                yield chunk("user", event.text, record.id)
            case ModelRequested(purpose="turn"):
                self.request, self.shown = record.id, {}
            case ModelReplied(purpose="turn"):
                for kind in ("thinking", "text"):
                    yield from self._more(kind, "".join(block[kind] for block in event.blocks if block["type"] == kind))
                self.request, self.shown = 0, {}
            case ModelFailed() if self.shown and event.kind != "cancelled":  # the protocol cannot take text back
                self.request, self.shown = 0, {}
                yield chunk("text", "\n\n(That reply broke off, and was dropped.)\n\n", record.id)
            case CellStarted():
                self.cell, self.code, self.output = record.id, event.code, ""
                title, content = excerpt(event.code, 200).partition("\n")[0] or "ipython", self._content("")
                yield schema.ToolCallStart(
                    tool_call_id=f"cell-{record.id}",
                    title=title,
                    kind="execute",
                    status="in_progress",
                    content=content,
                    raw_input={"code": event.code},
                )
            case CellFinished():
                content = self._content("\n".join([event.output.rstrip(), *remarks(event)]).strip("\n"))
                status: Any = "completed" if event.status == "ok" else "failed"
                yield schema.ToolCallProgress(tool_call_id=f"cell-{event.cell}", status=status, content=content)
                self.cell = 0
            case TurnEnded(status="limit" | "blocked"):  # a stop reason cannot say which limit, or why
                yield chunk("text", f"\n\nStopped: {event.text}", record.id)
            case _ if not isinstance(event, SessionCreated) and (line := describe(record)):
                yield chunk("thinking", f"\n[{line.strip()}]\n", record.id)

    def _more(self, kind: str, text: str) -> Iterator[Any]:
        if more := text.removeprefix(self.shown.get(kind, "")):
            self.shown[kind] = text
            yield chunk(kind, more, self.request)

    def _content(self, output: str) -> list[Any]:
        parts = [fenced(self.code, "python"), *[fenced(output)] * bool(output)]
        return [schema.ContentToolCallContent(content=schema.TextContentBlock(text=part)) for part in parts]
