"""What stands between an answer and the end of the turn: an open goal, and the gates. And the guard against loops."""

from reprise.actors.deciders import inbox, timers
from reprise.actors.deciders.halting import halt
from reprise.events.autonomy import JobStarted
from reprise.events.base import Decision
from reprise.events.session import TextAppended, TurnEnded
from reprise.projections.session import Session

NUDGE_AT, STOP_AT = 3, 6  # results in a row that were no news
HOW_TO_END = "When it is met and verified, call goal.complete(summary). If only the user can unblock it, call goal.blocked(reason)."


def waits_for_timer(state: Session) -> bool:
    return state.goal.open and not state.turn.halted and bool(timers.live(state))


def pursue(state: Session, answer: str) -> list[Decision]:
    goal, idle_replies = state.goal, state.turn.nudges.count("goal")
    if goal.claim and goal.claim.blocked:
        return halt(state, "blocked", f"the goal is blocked: {goal.claim.text}")
    if not goal.open or goal.claim:
        return []
    if any(idle_replies or timer.owner == "agent" for timer in timers.live(state).values()):
        return [TurnEnded("done", answer, interim=True)]
    if idle_replies >= 2 and state.config.progress_guard:
        return halt(state, "limit", "no progress: the model keeps talking about its goal without running anything")
    warning = "You ran nothing since the last reminder. Act now, or this run will be stopped. " * bool(idle_replies)
    return [
        TextAppended(inbox.notice(f"{warning}Your goal is still open, so carry on with it. {HOW_TO_END}"), nudge="goal")
    ]


def check_gates(state: Session) -> list[Decision]:
    """Nothing, once every gate has passed for this answer."""
    gates = state.gates
    if gates.checked and (verdict := gates.verdicts[command := gates.checked[-1]]).code:
        if max(gates.unchanged, state.turn.nudges.count("gate") - 1) >= 2:  # a server may change files by itself
            return halt(
                state, "limit", f"the gate `{command}` still fails, and the agent has stopped changing the workspace"
            )
        how = "was not run again, since no file has changed since it failed" if gates.unchanged else "failed"
        text = f"You are not done. The user's gate `{command}` {how} with exit code {verdict.code}:\n{verdict.output}"
        return [TextAppended(inbox.notice(text + "\nYour goal is open again." * bool(state.goal.text)), nudge="gate")]
    for command in state.config.gates:
        if command not in gates.checked:
            earlier = None if command in gates.outdated else gates.verdicts.get(command)
            unless = earlier.files + earlier.rest if earlier else ""
            return [JobStarted(command, state.config.cwd, gate=True, unless=unless)]
    return []


def guard(state: Session) -> list[Decision]:
    progress = state.progress
    if progress.repeats < NUDGE_AT or not (
        state.config.progress_guard and state.turn.open and inbox.between_steps(state)
    ):
        return []
    if not progress.warned:
        advice = "You keep running the same cells and getting the same results. Change your approach, or this run will be stopped."
        return [
            TextAppended(
                inbox.notice(f"{advice} To wait for something, use background() and end your turn."), nudge="repeat"
            )
        ]
    return (
        halt(state, "limit", "no progress: the model keeps repeating cells that give the same results")
        if progress.repeats >= STOP_AT
        else []
    )


def stop_waiting(state: Session) -> list[Decision]:
    """An answer given while waiting has not met the goal or the gates. If the wait is called off, they still apply."""
    turn = state.turn
    if turn.open or not (turn.ended and turn.ended.interim) or turn.halted or not inbox.between_steps(state):
        return []
    if state.family.busy or state.jobs.busy or waits_for_timer(state):
        return []
    return [
        TextAppended(
            inbox.notice("There is nothing left to wait for. Carry on, or give your final answer."), nudge="wait"
        )
    ]
