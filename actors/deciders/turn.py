"""The agent loop: ask the model, run its cells, and end the turn when it has answered."""

from reprise.actors.deciders import goals, inbox
from reprise.actors.deciders.halting import halt
from reprise.actors.deciders.schemas import Misfit, parse
from reprise.events.base import Decision
from reprise.events.kernel import CellFinished, CellSkipped, CellStarted
from reprise.events.model import CallPlanned
from reprise.events.record import Record
from reprise.events.session import TextAppended, TurnEnded
from reprise.projections.conversation import CUT_SHORT
from reprise.projections.session import Session


def ask_model(state: Session) -> list[Decision]:
    if state.turn.open and inbox.between_steps(state):
        return [CallPlanned("turn", state.config.model)]
    return []


def run_next_cell(state: Session) -> list[Decision]:
    if state.kernel.queued and inbox.between_steps(state):
        return [CellStarted("", state.kernel.queued[0])]
    if not state.conversation.owed or state.kernel.cell:
        return []
    call = state.conversation.owed[0]
    code = call["input"].get("code")
    if call["name"] != "ipython":
        return [CellSkipped(call["id"], f"There is no tool {call['name']!r}. The only tool is `ipython`.")]
    if not isinstance(code, str):
        return [CellSkipped(call["id"], "Nothing ran: `ipython` needs `code`, a string of Python.")]
    return [CellStarted(call["id"], code)]


def on_cell_finished(state: Session, event: CellFinished, record: Record) -> list[Decision]:
    later = state.conversation.owed if event.status == "unknown" else []
    return [CellSkipped(call["id"], "Not run: the outcome of the cell before it is unknown.") for call in later]


def finish(state: Session) -> list[Decision]:
    """The model called no tool. Either that is its answer, or it is told why not."""
    if not (reply := state.turn.reply) or state.gates.running or state.kernel.cell:
        return []
    if reply.stop == "refusal":
        return halt(state, "failed", "the model refused to go on with this task")
    if reply.stop in CUT_SHORT:
        advice = "Your reply hit the output limit and was cut off, so nothing in it ran. Do it again in smaller pieces."
        return nudge(state, "cut", 2, advice, "the model's replies keep exceeding the output limit")
    if steering := inbox.deliver_steering(state):
        return steering
    if state.family.busy or state.jobs.busy:
        return [TurnEnded("done", reply.text, interim=True)]
    if more := goals.pursue(state, reply.text):
        return more
    if not reply.text:
        advice = "Your reply was empty. Carry on with the task, or give your final answer."
        return nudge(state, "empty", 2, advice, "the model keeps replying with nothing")
    try:
        data = None if state.config.schema is None else parse(reply.text, state.config.schema)
    except Misfit as misfit:
        advice = f"Your answer {misfit}. Reply again with only JSON that fits the schema."
        return nudge(state, "schema", 1, advice, f"the answer {misfit}")
    return goals.check_gates(state) or [TurnEnded("done", reply.text, data)]


def nudge(state: Session, fault: str, chances: int, advice: str, reason: str) -> list[Decision]:
    if state.turn.nudges.count(fault) >= chances:
        return halt(state, "failed", reason)
    return [TextAppended(inbox.notice(advice), nudge=fault)]
