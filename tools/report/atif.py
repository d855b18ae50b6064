"""A session in Harbor's Agent Trajectory Interchange Format, as its model saw it, with its sub-agents embedded."""

import base64
import hashlib
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import msgspec

from reprise.events.errors import RepriseError
from reprise.events.kernel import CellFinished, CellSkipped, CellStarted
from reprise.events.model import CallPlanned, ModelReplied
from reprise.events.record import Record
from reprise.events.session import ChildSpawned, ContextOpened, MessageReceived, SessionCreated, TextAppended
from reprise.events.storage.lineage import lineage, spans
from reprise.events.storage.log import Log
from reprise.events.values import Image
from reprise.events.views import SessionRow
from reprise.projections.conversation import result_text, usable

Json = dict[str, Any]
ENDINGS = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
NOTES = (
    "Token totals are those of the steps. total_cost_usd is all that was spent: also by sub-agents, on rewound"
    " branches, and on calls that are not steps (llm, compaction, refinement, review, failures)."
)


def _reply(event: ModelReplied) -> Json:
    calls = [
        {"tool_call_id": block["id"], "function_name": block["name"], "arguments": block["input"]}
        for block in usable(event)
        if block["type"] == "tool_use"
    ]
    thinking = "\n".join(block.get("thinking", "") for block in event.blocks).strip()
    metrics = {
        "prompt_tokens": event.usage.input + event.usage.cache_write + event.usage.cache_read,
        "completion_tokens": event.usage.output,
        "cached_tokens": event.usage.cache_read,
        "cost_usd": event.usage.cost,
        "extra": {"cache_creation_input_tokens": event.usage.cache_write},
    }
    return {"reasoning_content": thinking or None, "tool_calls": calls or None, "metrics": metrics, "llm_call_count": 1}


class Export:
    """ATIF keeps images in files. `images` gathers them, by their paths relative to the trajectory."""

    def __init__(self, log: Log, tree: str, image_folder: str) -> None:
        self.log, self.image_folder = log, image_folder
        self.images: dict[str, bytes] = {}
        self.children: dict[str | None, list[SessionRow]] = defaultdict(list)
        for row in log.sessions(tree=tree):
            self.children[row.parent].append(row)

    def encode(self, row: SessionRow) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self._trajectory(row))) + b"\n"

    def _cost(self, row: SessionRow) -> float:
        return row.cost + sum(map(self._cost, self.children[row.id]))

    def _trajectory(self, row: SessionRow) -> Json:
        children = [child for child in self.children[row.id] if child.status != "abandoned"]
        # A fork's children have new ids, and its past names the old ones.
        ids = {span.session: child.id for child in children for span in spans(self.log, child.id)}
        records = list(lineage(self.log, row.id))
        setup = next(r.event for r in records if r.session == row.id and isinstance(r.event, SessionCreated))
        steps, tool = self._steps(records, row.id, ids), dict(setup.tool)
        tool["parameters"] = tool.pop("input_schema")
        totals = {
            f"total_{name}": sum(step["metrics"][name] for step in steps if step.get("metrics"))
            for name in ("prompt_tokens", "completion_tokens", "cached_tokens")
        }
        agent = {"name": "reprise", "version": setup.version, "model_name": setup.config.model}
        return {
            "schema_version": "ATIF-v1.7",
            "session_id": row.tree,
            "trajectory_id": row.id,
            "agent": agent | {"tool_definitions": [{"type": "function", "function": tool}]},
            "notes": NOTES,
            "extra": {"name": row.name, "status": row.status},
            "final_metrics": totals | {"total_cost_usd": round(self._cost(row), 9) or None, "total_steps": len(steps)},
            "steps": steps,
            "subagent_trajectories": [self._trajectory(child) for child in children],
        }

    def _image(self, image: Image) -> Json:
        try:
            data, ending = base64.b64decode(image.data), ENDINGS[image.media_type]
        except (ValueError, KeyError):
            raise RepriseError("the log holds a damaged image: export it as jsonl to see which") from None
        self.images[path := f"{self.image_folder}/{hashlib.sha256(data).hexdigest()[:32]}.{ending}"] = data
        return {"type": "image", "source": {"media_type": image.media_type, "path": path}}

    def _steps(self, records: list[Record], session: str, children: dict[str, str]) -> list[Json]:
        steps: list[Json] = []
        models, orders, results = dict[int, str](), set[int](), dict[int, Json]()
        acting: Json = {}  # the step whose cells are running
        result: Json = {}  # of the latest cell

        def step(record: Record, source: str, message: str, **extra: object) -> Json:
            time = datetime.fromtimestamp(record.time, UTC).isoformat()
            steps.append({"step_id": len(steps) + 1, "timestamp": time, "source": source, "message": message})
            steps[-1] |= {"extra": {"event": record.id, **extra}, "is_copied_context": record.session != session}
            return steps[-1]

        def observe(owner: Json, **fields: object) -> Json:
            owner.setdefault("observation", {"results": []})["results"].append(fields)
            return fields

        for record in records:
            match event := record.event:
                case SessionCreated(origin=None):
                    step(record, "system", event.system)
                case MessageReceived(sender="user" | "parent"):
                    orders.add(record.id)
                case TextAppended():
                    step(record, "system" if orders.isdisjoint(event.delivered) else "user", event.text)
                case ContextOpened():
                    how = {"type": "compaction", "boundary": "replace"}
                    cut = step(record, "system", "Compacted", context_management=how, kept_messages=event.kept)
                    observe(cut, content=event.text)
                case CallPlanned():
                    models[record.id] = event.model
                case ModelReplied(purpose="turn"):
                    acting = step(record, "agent", event.text, stop_reason=event.stop)
                    acting |= _reply(event) | {"model_name": models[event.call]}
                    if record.session != session:  # the origin paid for it
                        del acting["metrics"]
                case CellStarted():
                    owner = acting if event.tool_use else step(record, "user", event.code, user_cell=True)
                    result = results[record.id] = observe(owner, source_call_id=event.tool_use or None)
                case CellFinished():
                    text, images = result_text(record.id, event), list(map(self._image, event.images))
                    content = [{"type": "text", "text": text}, *images] if images else text
                    results[event.cell] |= {"content": content, "extra": {"status": event.status}}
                case CellSkipped():
                    observe(acting, source_call_id=event.tool_use, content=f"#{record.id}\n[{event.reason}]")
                case ChildSpawned() if event.id in children:
                    result.setdefault("subagent_trajectory_ref", []).append({"trajectory_id": children[event.id]})
        return steps
