import sqlite3

import pytest

from reprise.actors import journal
from reprise.actors.addresses import JOURNAL
from reprise.events.errors import RepriseError, first_cause
from reprise.events.messages.journal import Append, Blank, Watch
from reprise.events.session import MessageReceived, StatusChanged


def append(runtime, count=1, text="hello"):
    return Append([runtime.stamp("s", MessageReceived("user", text)) for _ in range(count)])


async def test_work_waits_out_another_programs_lock_and_watchers_are_still_answered(actors, caplog):
    async with actors.running() as runtime:
        with actors.other_program("begin immediate"):
            first = actors.send(JOURNAL, append(runtime))
            await actors.wait(35)
            second = actors.send(JOURNAL, append(runtime))
            watched = actors.send(JOURNAL, Watch(0))
            await actors.wait(3600)
            assert (first, second, watched) == ([], [], [None])
            assert runtime.log.last_id() == 0
            assert caplog.messages == [
                f"another program holds a lock on {actors.home.log}: all work waits until it lets go"
            ]
        await actors.wait(journal.RETRY_S)
        assert (first, second) == ([None], [None])
        assert actors.commits == [[1, 2]]
        assert "the work goes on" in caplog.messages[1]


async def test_records_that_nobody_waits_for_and_a_removal_also_outlast_a_lock(actors):
    async with actors.running() as runtime:
        with actors.other_program("begin immediate"):
            runtime.post.send(JOURNAL, append(runtime))
            await actors.wait(1)
            blanked = actors.send(JOURNAL, Blank([1]))
            await actors.wait(35)
            assert blanked == []
        await actors.wait(journal.RETRY_S)
        assert blanked == [None]
        assert runtime.log.get(1).event.was == "message_received"


async def test_the_records_of_one_append_share_a_transaction_however_many_they_are(actors, monkeypatch):
    monkeypatch.setattr(journal, "MAX_BATCH", 3)
    async with actors.running() as runtime:
        for count in 2, 5, 1:
            runtime.post.send(JOURNAL, append(runtime, count))
        await runtime.commit([])
        assert actors.commits == [[1, 2, 3, 4, 5, 6, 7], [8]]


async def test_a_watcher_hears_at_once_of_a_session_that_comes_to_rest_and_of_other_news_in_batches(actors):
    async with actors.running():
        watched = actors.send(JOURNAL, Watch(0))
        await actors.log("s", StatusChanged("running"))
        await actors.wait()
        assert watched == []
        await actors.wait(journal.LINGER_S)
        assert watched == [None]
        watched = actors.send(JOURNAL, Watch(1))
        await actors.log("s", StatusChanged("done"))
        await actors.wait()
        assert watched == [None]


async def test_a_full_disk_stops_the_actors_with_an_error_for_the_user_and_the_log_is_intact(actors):
    with pytest.raises(ExceptionGroup) as raised:
        async with actors.running() as runtime:
            await runtime.post.ask(JOURNAL, append(runtime))
            actors.writer.db.execute("pragma max_page_count = 1")  # no more than it has
            await runtime.post.ask(JOURNAL, append(runtime, 100, "x" * 2000))
    error = first_cause(raised.value)
    assert isinstance(error, RepriseError)
    assert "disk is full. Reprise stopped, and the log is intact" in str(error)
    with actors.other_program() as db:
        assert db.execute("select id from events").fetchall() == [(1,)]
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]


async def test_a_broken_constraint_ends_the_actors_as_a_bug_and_not_as_a_disk_fault(actors):
    with pytest.raises(ExceptionGroup) as raised:
        async with actors.running():
            await actors.create("s")
            await actors.create("s")
    assert type(first_cause(raised.value)) is sqlite3.IntegrityError
