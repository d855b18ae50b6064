"""The timeout of a kernel's cells, which stands still while a cell waits for a child or a model."""

import math

import trio


class CellClock:
    def __init__(self) -> None:
        self.interrupted = False  # whether the latest cell's time was cut short
        self._scope: trio.CancelScope | None = None
        self._held = False
        self._left_s = 0.0  # as of the cell's start, or of the latest hold

    @property
    def running(self) -> bool:
        return self._scope is not None

    def start(self, timeout_s: float) -> trio.CancelScope:
        """Return a scope that is cancelled when the cell's time is up, or by `interrupt`."""
        self._scope = trio.CancelScope()
        self._left_s = timeout_s
        self.interrupted = False
        if not self._held:
            self._scope.relative_deadline = timeout_s
        return self._scope

    def stop(self) -> None:
        self._scope = None

    def interrupt(self) -> None:
        if self._scope is not None and not self._scope.cancel_called:
            self.interrupted = True
            self._scope.cancel()

    def hold(self, held: bool) -> None:
        """Pause or resume the clock, for this cell and for later ones."""
        if self._scope is not None and held != self._held:
            now = trio.current_time()
            if held:
                self._left_s = self._scope.deadline - now
                self._scope.deadline = math.inf
            else:
                self._scope.deadline = now + self._left_s
        self._held = held
