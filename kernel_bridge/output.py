"""A process's output, read from a pipe into bounded memory."""

import codecs
import os
import re
from collections import deque
from collections.abc import Callable

import trio

from reprise.events.text import clean
from reprise.kernel_bridge.protocol import FRESH_LINE

MAX_CHARS = 4_000_000
_READ_BYTES = 1 << 20  # the most that a pipe holds, so one read empties it
_MID_LINE = re.compile(f"{FRESH_LINE}(?<=[^\n{FRESH_LINE}]{FRESH_LINE})")


class Output:
    """Keeps the head and the tail of what arrives between two calls of `take`."""

    def __init__(self) -> None:
        self.fd, self.writer = os.pipe()
        os.set_blocking(self.fd, False)
        self.listener: Callable[[str], None] | None = None  # hears the head as it arrives
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._count = self._tail_count = 0

    async def pump(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self.fd)
            # Pausing gathers small writes, and keeps a flood from taking the daemon's whole time.
            if self.read() < 16_384 or self._count % 1_000_000 < 65_536:
                await trio.sleep(0.001)

    def read(self) -> int:
        """Collect all that was written before now."""
        try:
            data = os.read(self.fd, _READ_BYTES)
        except BlockingIOError:
            return 0
        # Node makes its output non-blocking. All writers share that flag, and the others would fail when the pipe is full.
        os.set_blocking(self.writer, True)
        text = self._decoder.decode(data)
        if self.listener and self._count < MAX_CHARS // 2 and (shown := clean(text)):
            self.listener(shown)
        self._add(text)
        return len(data)

    def _add(self, text: str) -> None:
        room = max(0, MAX_CHARS // 2 - self._count)
        self._count += len(text)
        if head := text[:room]:
            self._head.append(head)
        if tail := text[room:]:
            self._tail.append(tail)
            self._tail_count += len(tail)
            while self._tail_count - len(self._tail[0]) >= MAX_CHARS // 2:
                self._tail_count -= len(self._tail.popleft())

    def take(self, limit: int = MAX_CHARS) -> tuple[str, int]:
        """The clean text so far, and how many characters were left out of its middle."""
        self.read()
        text, omitted = "".join((*self._head, *self._tail)), max(0, self._count - limit)
        self._head, self._tail, self._count, self._tail_count = [], deque(), 0, 0
        parts = [text[: limit // 2], text[-(limit // 2) :]] if omitted else [text]
        marker = f"\n[... {omitted:,} characters left out ...]\n"
        return marker.join(clean(_MID_LINE.sub("\n", part)) for part in parts), omitted

    def close(self) -> None:
        os.close(self.fd)
        os.close(self.writer)
