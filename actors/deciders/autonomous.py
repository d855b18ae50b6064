"""Answers to a cell's calls about its goal, its heartbeats and its jobs."""

from reprise.actors.deciders.children import Refusal
from reprise.events import host_calls
from reprise.events.autonomy import JobKilled, JobStarted, Timer, TimerCancelled, TimerSet
from reprise.events.base import Decision
from reprise.events.kernel import HostAnswered
from reprise.projections.session import Session

MAX_HEARTBEATS, MAX_JOBS = 20, 64


def answer(state: Session, call: host_calls.Autonomous, ticket: int) -> list[Decision]:
    timers, jobs, done = state.timers.all, state.jobs, HostAnswered(ticket)
    match call:
        case host_calls.GetGoal():
            return [HostAnswered(ticket, state.goal.text)]
        case host_calls.EndGoal() if not state.goal.text:
            raise Refusal("there is no goal: just give your final answer")
        case host_calls.EndGoal():
            return [done]
        case host_calls.CreateHeartbeat() if len(timers) >= MAX_HEARTBEATS:
            raise Refusal(f"there are already {MAX_HEARTBEATS} timers: cancel one")
        case host_calls.CreateHeartbeat():
            return [TimerSet(Timer(call.text, "agent", state.now + call.every_s, call.every_s), ticket)]
        case host_calls.ListTimers():
            listed = [
                {"id": id, "text": t.text, "owner": t.owner, "every_s": t.every_s, "cron": t.cron}
                for id, t in timers.items()
            ]
            return [HostAnswered(ticket, listed)]
        case host_calls.CancelHeartbeat(timer=id) if id not in timers or timers[id].owner != "agent":
            raise Refusal(
                f"{id} is the user's, and only they can cancel it" if id in timers else f"there is no heartbeat {id}"
            )
        case host_calls.CancelHeartbeat():
            return [TimerCancelled(call.timer), done]
        case host_calls.StartJob() if len(jobs.running) >= MAX_JOBS:
            raise Refusal(f"{MAX_JOBS} jobs are already running: await one first")
        case host_calls.StartJob():
            return [JobStarted(call.command, call.cwd, call.wait, ticket=ticket, environ=call.environ)]
        case _ if call.job not in jobs.ended and (call.job not in jobs.running or jobs.running[call.job].gate):
            raise Refusal(f"there is no job {call.job}")
        case host_calls.StopJob():
            return [JobKilled(call.job), done] if call.job in jobs.running else [done]
    return []


def answer_waiters(state: Session) -> list[Decision]:
    decisions: list[Decision] = []
    for ticket, (job, cell) in state.jobs.awaited.items():
        if job in state.jobs.ended:
            id, result = state.jobs.ended[job]
            collected = id if cell and cell == state.kernel.cell else 0
            decisions.append(HostAnswered(ticket, [result.code, result.output, result.whole], collected=collected))
    return decisions


def name_new(state: Session) -> list[Decision]:
    """A job or a heartbeat is known by the id of the event that started it."""
    return [HostAnswered(ticket, id) for ticket, id in state.jobs.unnamed.items()]
