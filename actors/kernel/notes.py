"""What the model is told about its kernel, after a cell's output."""

from reprise.events.messages.session import Saved
from reprise.events.text import shorten
from reprise.events.text.units import format_duration
from reprise.kernel_bridge.kernel import CellResult

MAX_LOSSES_CHARS = 1500


def outcome(result: CellResult, timeout_s: float) -> list[str]:
    """Return what there is to say about how a cell ended."""
    notes = []
    if result.status == "timeout":
        notes.append(f"Stopped at the cell timeout of {format_duration(timeout_s)} (--cell-timeout).")
    if result.status == "interrupted":
        notes.append("Interrupted.")
    if result.omitted:
        notes.append(f"{result.omitted:,} characters of output were not kept at all.")
    if result.death:
        notes.append(f"{result.death} The next cell runs in a new kernel, with the variables last saved.")
    return notes


def restored(saved: Saved, lost: dict[str, str]) -> str:
    """Say which variables a new kernel has. `lost` gives the reason for each that is missing."""
    if not saved.result:
        return "This is a new kernel: no variables had been saved."
    note = f"This is a new kernel, with the variables as they were at #{saved.result}."
    if saved.latest != saved.result:
        note += " What later cells assigned is lost."
    losses = [f" `{name}` was lost ({why})." for name, why in lost.items()]
    return note + shorten("".join(losses), MAX_LOSSES_CHARS)
