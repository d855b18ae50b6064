"""Words that go into requests without being in the log. They are part of the stored format: never change them.

A request is rebuilt from the log's events. With other words here, every existing session would stop extending its
earlier requests, lose its cache and its signed thinking, and fail the check of its digests. To say something new to the
model, put it in a field of an event. tests/models/test_conversation.py pins each text.
"""

from reprise.events.kernel import CellFinished, CellSkipped

IMAGE_LEFT_OUT = "[An image was left out: this model takes none.]"


def result_text(id: int, result: CellFinished) -> str:
    """Return a cell's result as the model reads it, headed by the id of its event."""
    lines = [f"#{id}"]
    if output := result.output.rstrip():
        lines.append(output)
    elif not (result.note or result.images):
        lines.append("(no output)")
    if result.note:
        lines.append(f"[{result.note}]")
    return "\n".join(lines)


def skipped_text(id: int, skipped: CellSkipped) -> str:
    return f"#{id}\n[{skipped.reason}]"


def image_label(result: str) -> str:
    """Return the caption of an image that an API takes apart from the text of its result."""
    heading = result.split()[0]
    return f"An image from {heading}:"
