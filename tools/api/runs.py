"""Starting work, and checking a recording of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from reprise.actors.travel.replay import Replay, replay_tree
from reprise.events.errors import UsageError
from reprise.events.home import Home
from reprise.events.record import Record
from reprise.events.storage.log import END
from reprise.events.views import SessionRow
from reprise.tools.api.connection import call, connect
from reprise.tools.api.orders import StrPath, folder, order
from reprise.tools.api.session import Result, Session
from reprise.tools.client import following
from reprise.tools.client import sessions as steering
from reprise.tools.client.connection import Client
from reprise.tools.client.recordings import located


def _begin(client: Client, cwd: StrPath, resume: str | Session | None, asked: steering.SessionRequest) -> SessionRow:
    if resume is None and asked.prompt is None:
        raise UsageError("give a prompt, or a session to resume")
    return steering.begin(client, folder(cwd), resume.id if isinstance(resume, Session) else resume, asked)


def run(
    prompt: str | None = None,
    *,
    cwd: StrPath = ".",
    resume: str | Session | None = None,
    on_event: Callable[[Record], object] | None = None,
    daemon: bool = True,
    **options: Any,
) -> Result:
    """Run a task until its whole agent tree is quiet. An interrupt, or an error in `on_event`, stops the tree.

    `options` are `name`, `context`, `schema`, `goal`, `heartbeat`, `mcp` and every setting, such as `max_cost=2`.
    With `daemon=False` the work is done in this process. A run that fails or hits a limit says so in `status`.
    """
    asked = replace(order(prompt, **options), detached=False)
    with connect(Home.find(), daemon) as client:
        after = client.log.last_id()
        with steering.halted_on_error(client, row := _begin(client, cwd, resume, asked)):
            for record in following.follow(client, row.tree, after, read=on_event is not None):
                assert on_event
                on_event(record)
        steering.report_spend(client.log.sessions(tree=row.tree))
        return Result.of(client, row)


async def arun(prompt: str | None = None, **options: Any) -> Result:
    """`run`, under asyncio or trio. Cancelling it stops the tree. `on_event` is called on another thread."""
    return await call(run, prompt, **options)


def start(
    prompt: str | None = None, *, cwd: StrPath = ".", resume: str | Session | None = None, **options: Any
) -> Session:
    """Begin as `run` does, and return at once. In the daemon, the work goes on after this program has ended."""
    asked = replace(order(prompt, **options), detached=True)
    with connect(Home.find()) as client:
        return Session(_begin(client, cwd, resume, asked).id)


def sessions() -> list[SessionRow]:
    """Every session of the home, sub-agents included, oldest first."""
    with connect(Home.find()) as client:
        return client.listing()


def replay(source: StrPath | Session, *, to: int = END) -> Replay:
    """Check that a session's tree, or a bundle's, decides the same again from its recorded inputs. Nothing runs."""
    name = source.id if isinstance(source, Session) else str(source)
    with connect(Home.find()) as client, located(client, name) as (_, log, row):
        return replay_tree(log, row.tree, to)
