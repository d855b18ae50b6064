"""A session as a Jupyter notebook: its cells with their outputs, and what was said between them."""

import hashlib
import json
from typing import Any

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import Log
from reprise.projections import history


def mark_of(cells: list[dict[str, Any]]) -> dict[str, str]:
    """What an export has in its metadata, so that a later export can tell that nobody has changed it."""
    return {"cells_sha256": hashlib.sha256(json.dumps(cells, sort_keys=True).encode()).hexdigest()}


def notebook(log: Log, session: str) -> bytes:
    cells: list[dict[str, Any]] = []
    outputs: dict[int, list[dict[str, Any]]] = {}
    for record in lineage(log, session, types=history.TYPES):
        head = {"id": f"event-{record.id}", "metadata": {}}
        if isinstance(event := record.event, CellStarted):
            outputs[record.id] = []
            body = {"source": event.code, "execution_count": len(outputs), "outputs": outputs[record.id]}
            cells.append({"cell_type": "code", **head, **body})
        elif isinstance(event, CellFinished):
            shown, streams = outputs[event.cell], {"stdout": event.output, "stderr": event.note}
            shown += [{"output_type": "stream", "name": name, "text": text} for name, text in streams.items() if text]
            for image in event.images:
                shown.append({"output_type": "display_data", "metadata": {}, "data": {image.media_type: image.data}})
        elif entry := history.entry(record):
            # Indented, so that no HTML or image link in it is rendered.
            text = entry.text.replace("\r", "\n").replace("\n", "\n    ")
            cells.append({"cell_type": "markdown", **head, "source": f"**{entry.kind}** (#{entry.id})\n\n    {text}"})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernel, "reprise": mark_of(cells)}
    return json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}, indent=1).encode()
