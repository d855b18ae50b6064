"""What stands between an answer and the end of the turn: an open goal, and the gates. And the guard against loops."""

from reprise.actors.deciders import inbox, timers
from reprise.actors.deciders.halting import halt
from reprise.actors.deciders.rendering import nudge
from reprise.actors.deciders.serving import Asked, Refusal
from reprise.events.autonomy import JobFinished, JobStarted
from reprise.events.base import Decision
from reprise.events.host_calls import EndGoal, GetGoal
from reprise.events.session import TurnEnded
from reprise.projections.session import Session

# Results in a row that were no news.
NUDGE_AT = 3
STOP_AT = 6

MAX_IDLE_REPLIES = 2  # after a reminder of the goal, or after a gate has failed
HOW_TO_END = "When it is met and verified, call goal.complete(summary). If only the user can unblock it, call goal.blocked(reason)."


def serve_get_goal(state: Session, call: GetGoal, asked: Asked) -> list[Decision]:
    return [asked.answer(state.goal.text)]


def serve_end_goal(state: Session, call: EndGoal, asked: Asked) -> list[Decision]:
    """The fold has noted the claim, and `pursue` acts on it when the model answers."""
    if not state.goal.text:
        raise Refusal("no_goal", "there is no goal: just give your final answer")
    return [asked.answer()]


def waits_for_timer(state: Session) -> bool:
    return state.goal.open and not state.turn.halted and bool(timers.live(state))


def pursue(state: Session, answer: str) -> list[Decision]:
    """What follows an answer while the goal is open or blocked. Otherwise there is nothing."""
    goal = state.goal
    if goal.claim and goal.claim.blocked:
        return halt(state, "blocked", f"the goal is blocked: {goal.claim.text}")
    if goal.claim or not goal.open:
        return []
    idle_replies = state.turn.nudges.count("goal")
    # The agent's own timer says that it means to wait. The user's is waited for only once a reminder has not helped.
    if any(idle_replies or timer.owner == "agent" for timer in timers.live(state).values()):
        return [TurnEnded("done", answer, interim=True)]
    if idle_replies >= MAX_IDLE_REPLIES and state.config.progress_guard:
        reason = "no progress: the model keeps talking about its goal without running anything"
        return halt(state, "limit", reason, limit="progress")
    advice = f"Your goal is still open, so carry on with it. {HOW_TO_END}"
    if idle_replies:
        advice = f"You ran nothing since the last reminder. Act now, or this run will be stopped. {advice}"
    return [nudge("goal", advice)]


def check_gates(state: Session) -> list[Decision]:
    """Run the next gate, or report the one that has failed. There is nothing once all have passed for this answer."""
    gates = state.gates
    if gates.checked:
        command = gates.checked[-1]
        if gates.verdicts[command].code:
            return _after_failed_gate(state, command, gates.verdicts[command])
    for command in state.config.gates:
        if command in gates.checked:
            continue
        unless = ""
        if command in gates.verdicts and command not in gates.outdated:
            earlier = gates.verdicts[command]
            unless = earlier.files + earlier.rest
        return [JobStarted(command, state.config.cwd, gate=True, unless=unless)]
    return []


def _after_failed_gate(state: Session, command: str, verdict: JobFinished) -> list[Decision]:
    unchanged = state.gates.unchanged
    idle_replies = state.turn.nudges.count("gate") - 1  # counted too, since a server may change files by itself
    if max(unchanged, idle_replies) >= MAX_IDLE_REPLIES:
        reason = f"the gate `{command}` still fails, and the agent has stopped changing the workspace"
        return halt(state, "limit", reason, limit="gate")
    how = "failed"
    if unchanged:
        how = "was not run again, since no file has changed since it failed"
    advice = f"You are not done. The user's gate `{command}` {how} with exit code {verdict.code}:\n{verdict.output}"
    if state.goal.text:
        advice += "\nYour goal is open again."
    return [nudge("gate", advice, command, verdict.code, verdict.output)]


def guard(state: Session) -> list[Decision]:
    """Warn a model that keeps getting the same results, and then stop it."""
    progress = state.progress
    if progress.repeats < NUDGE_AT or not state.config.progress_guard:
        return []
    if not (state.turn.open and inbox.between_steps(state)):
        return []
    if not progress.warned:
        advice = (
            "You keep running the same cells and getting the same results. Change your approach, or this run will be "
            "stopped. To wait for something, use background() and end your turn."
        )
        return [nudge("repeat", advice)]
    if progress.repeats < STOP_AT:
        return []
    reason = "no progress: the model keeps repeating cells that give the same results"
    return halt(state, "limit", reason, limit="progress")


def stop_waiting(state: Session) -> list[Decision]:
    """Wake a session whose wait was called off. The answer that it gave has not met the goal or the gates."""
    turn = state.turn
    if turn.open or turn.ended is None or not turn.ended.interim:
        return []
    if turn.halted or not inbox.between_steps(state):
        return []
    if state.family.busy or state.jobs.busy or waits_for_timer(state):
        return []
    return [nudge("wait", "There is nothing left to wait for. Carry on, or give your final answer.")]
