"""Starting and stopping while another program holds the log's write lock."""

from reprise.actors.addresses import JOURNAL
from reprise.events.messages.journal import Append, Watch
from reprise.events.session import StatusChanged


async def let_time_pass(actors):
    while True:
        await actors.wait(1)


async def test_the_actors_stop_and_start_under_a_lock_and_catch_up_when_it_is_gone(actors, nursery):
    nursery.start_soon(let_time_pass, actors)
    with actors.other_program() as other:
        async with actors.running() as runtime:
            await actors.create("s")
            await actors.log("s", StatusChanged("running"))
            other.execute("begin immediate")
            runtime.post.send(JOURNAL, Append([runtime.stamp("s", StatusChanged("done"))]))
        async with actors.running() as runtime:
            await runtime.post.ask(JOURNAL, Watch(runtime.log.last_id()))
            assert runtime.log.session("s").status == "running"
            other.execute("rollback")
            await runtime.commit([])
            assert runtime.log.session("s").status == "suspended"
