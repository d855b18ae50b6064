import json
import sqlite3

import pytest
import zmq

from support.user import until


def test_commands_that_start_at_once_share_one_daemon(user):
    processes = [user.start("run", f"task {n}") for n in range(4)]
    assert [process.wait(90) for process in processes] == [0] * 4
    ids = [event["id"] for row in user.rows("ls") for event in user.events(row["id"])]
    receipts = 4
    assert len(ids) == len(set(ids)) == user.rows("status")[0]["last_event"] - receipts
    assert user.home.folder.stat().st_mode & 0o777 == 0o700


def test_a_stale_card_and_socket_are_no_obstacle(user):
    user.home.create()
    (user.home.folder / "run").mkdir()
    (user.home.folder / "run" / "control").write_text("")
    user.home.daemon_info.write_text(json.dumps({"pid": 1, "version": "0.1.0", "address": "ipc:///none", "token": "t"}))
    assert user.rows("status")[0]["pid"] is None
    user("run", "go")


def test_an_idle_daemon_of_another_version_is_replaced(user):
    user("run", "go")
    card = json.loads(user.home.daemon_info.read_text())
    user.home.daemon_info.write_text(json.dumps(card | {"version": "0.0.1"}))
    user("run", "go")
    assert user.pid not in (None, card["pid"])


def test_two_homes_and_a_long_path(user):
    other = {"REPRISE_HOME": str(user.folder / ("long" * 30))}
    try:
        user("run", "there", env=other)
        user("run", "here")
        assert user.rows("status", env=other)[0]["pid"] not in (None, user.pid)
        assert len(user.rows("ls", env=other)) == len(user.rows("ls")) == 1
    finally:
        user("shutdown", env=other)


def test_the_daemon_leaves_when_it_has_nothing_to_do(user):
    user.configure('idle_exit = "1s"')
    user.cells("x = 1")
    until(lambda: not user.pid)


def test_the_control_socket_demands_the_token(user):
    user("run", "go")
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(json.loads(user.home.daemon_info.read_text())["address"])
        socket.send_multipart([b"guess", b'{"type": "watch", "after": 0}'])
        assert socket.poll(30_000) and "token" in json.loads(socket.recv())["error"]


def damage(path):
    path.write_bytes(b"not a database" * 100)


def from_the_future(path):
    with sqlite3.connect(path) as db:
        db.execute("pragma user_version = 99")
    db.close()


@pytest.mark.parametrize(("spoil", "said"), [(damage, "cannot use the log"), (from_the_future, "newer Reprise")])
def test_a_log_that_cannot_be_used_is_never_touched(user, spoil, said):
    user("run", "go")
    user("shutdown")
    sqlite3.connect(user.home.log).execute("pragma wal_checkpoint(truncate)").connection.close()
    good = user.home.log.read_bytes()
    spoil(user.home.log)
    spoilt = user.home.log.read_bytes()
    for arguments in (["ls"], ["run", "go"], ["status"]):
        assert said in user(*arguments, code=1).stderr
    assert said in user("doctor", code=1).stdout
    assert user.home.log.read_bytes() == spoilt
    user.home.log.write_bytes(good)


def test_deleting_the_caches_changes_no_answer(user):
    user.cells("1", "2")
    user("shutdown")
    before = user.rows("ls")
    with sqlite3.connect(user.home.log) as db:
        db.executescript("drop table sessions; drop table outbox")
    assert user.rows("ls") == before
    user("run", "again")
    assert user.rows("ls")[:-1] == before
