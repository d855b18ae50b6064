"""What an agent tree has spent since the user's last prompt, and what its calls under way have reserved."""

from collections.abc import Iterator

import msgspec

from reprise.events.base import handlers
from reprise.events.config import Limits
from reprise.events.learning import ChangeReported
from reprise.events.model import (
    CallDropped,
    CallGranted,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    RetryScheduled,
    SpendCharged,
    Usage,
)
from reprise.events.record import Record
from reprise.events.session import BranchStarted, ConfigChanged, ContinueRequested, MessageReceived, SessionCreated

DAY_S = 86_400


class Spend(msgspec.Struct):
    cost: float = 0.0
    tokens: int = 0
    unpriced_tokens: int = 0
    steps: int = 0

    def add(self, usage: Usage, step: bool) -> None:
        self.cost += usage.cost or 0.0
        self.tokens += usage.tokens
        if usage.cost is None:
            self.unpriced_tokens += usage.tokens
        if step:
            self.steps += 1


class Account(msgspec.Struct):
    """A session together with everything below it."""

    name: str
    parent: str | None
    limits: Limits
    spent: Spend


class Hold(msgspec.Struct):
    """The most that a granted call can use, which no other call may count on."""

    session: str
    usage: Usage
    step: bool = True  # until the request says otherwise
    sent: bool = False


class Ledger(msgspec.Struct):
    accounts: dict[str, Account] = {}
    holds: dict[int, Hold] = {}
    paused: dict[str, float] = {}  # model: until when
    renewed: float = 0.0
    daily: bool = False  # the allowance is the daily one
    unreviewed: set[int] = set()  # changes to H, for whose review some of the allowance is held back

    def chain(self, session: str | None) -> Iterator[str]:
        """Yield a session and those above it, up to the root."""
        while session:
            yield session
            session = self.accounts[session].parent

    def apply(self, record: Record) -> None:
        self.pass_time(record.time)
        if handler := HANDLERS.get(type(record.event)):
            handler(self, record.event, record)

    def pass_time(self, now: float) -> None:
        """Start the daily allowance anew, if there is one and a day has passed."""
        root = next(iter(self.accounts.values()), None)
        if root and root.limits.daily_cost and now >= self.renewed + DAY_S:
            into_day_s = (now - self.renewed) % DAY_S
            self._renew(now - into_day_s, daily=True)

    def _renew(self, now: float, daily: bool) -> None:
        self.renewed = now
        self.daily = daily
        self.paused = {}
        for account in self.accounts.values():
            if not account.parent:  # a sub-agent's `max_cost` is for its whole life
                account.spent = Spend()

    def _charge(self, session: str, usage: Usage, step: bool = False) -> None:
        for id in self.chain(session):
            self.accounts[id].spent.add(usage, step)

    def on_session_created(self, event: SessionCreated, record: Record) -> None:
        self.accounts[record.session] = Account(event.name, event.parent, event.config.limits, Spend())

    def on_config_changed(self, event: ConfigChanged, record: Record) -> None:
        self.accounts[record.session].limits = event.config.limits

    def on_message_received(self, event: MessageReceived, record: Record) -> None:
        if event.sender == "user":
            self._renew(record.time, daily=False)

    def on_continue_requested(self, event: ContinueRequested, record: Record) -> None:
        self.paused = {}

    def on_call_granted(self, event: CallGranted, record: Record) -> None:
        self.holds.setdefault(event.call, Hold(record.session, event.reserved))

    def on_model_requested(self, event: ModelRequested, record: Record) -> None:
        hold = self.holds[event.call]
        hold.sent = True
        hold.step = event.purpose == "turn"

    def on_call_dropped(self, event: CallDropped, record: Record) -> None:
        if event.call in self.holds and not self.holds[event.call].sent:
            del self.holds[event.call]

    def on_model_replied(self, event: ModelReplied, record: Record) -> None:
        hold = self.holds.pop(event.call)
        self._charge(record.session, event.usage, hold.step)

    def on_model_failed(self, event: ModelFailed, record: Record) -> None:
        del self.holds[event.call]
        self._charge(record.session, event.usage)

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        """Charge in full the calls that a suspended session had on the wire: they will never have an outcome."""
        for call, hold in list(self.holds.items()):
            if hold.session == record.session:
                del self.holds[call]
                self._charge(record.session, hold.usage)

    def on_spend_charged(self, event: SpendCharged, record: Record) -> None:
        self._charge(record.session, event.usage)

    def on_change_reported(self, event: ChangeReported, record: Record) -> None:
        if event.status == "proposed":
            self.unreviewed.add(event.change)
        else:
            self.unreviewed.discard(event.change)

    def on_retry_scheduled(self, event: RetryScheduled, record: Record) -> None:
        self.paused[event.model] = max(event.at, self.paused.get(event.model, 0.0))


HANDLERS = handlers(Ledger)
