import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprise.events.errors import RepriseError
from reprise.events.record import Record
from reprise.events.session import MessageReceived
from reprise.events.storage import blobs
from reprise.events.storage.log import Log
from reprise.events.storage.writer import Writer
from reprise.events.text import clean, shorten


def message(id, text):
    return Record(id, "s", 1.5, None, MessageReceived("user", text))


@pytest.mark.parametrize("text", ["short", "long é\0" * 2000, blobs.MARK + "0" * 64, f"see {blobs.MARK}"], ids=len)
def test_any_text_comes_back_as_it_went_in(tmp_path, text):
    Writer(tmp_path / "log.db").append([message(1, text)])
    assert list(Log.open(tmp_path / "log.db").stream("s")) == [message(1, text)]


def test_a_long_value_is_stored_once_outside_its_events(tmp_path):
    writer = Writer(tmp_path / "log.db")
    writer.append([message(id, "x" * 100_000) for id in (1, 2)])
    assert writer.db["blobs"].count == 1
    assert all(len(row["data"]) < 200 for row in writer.db["events"].rows)


def test_an_append_is_all_or_nothing(tmp_path):
    writer = Writer(tmp_path / "log.db")
    writer.append([message(2, "first")])
    with pytest.raises(sqlite3.IntegrityError):
        writer.append([message(1, "new"), message(2, "an id again")])
    assert [record.id for record in writer.log.stream("s")] == [2]


def test_another_programs_database_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "log.db").execute("create table theirs (x)")
    with pytest.raises(RepriseError, match="not a Reprise log"):
        Writer(tmp_path / "log.db")


@given(st.text(st.characters() | st.sampled_from("\x1b[]\r\n\x07\ud83dm")))
def test_clean_text_has_no_controls_and_encodes(text):
    cleaned = clean(text)
    assert all(char in "\n\t" or (char >= " " and not "\x7f" <= char <= "\x9f") for char in cleaned)
    assert clean(cleaned.encode().decode()) == cleaned


def test_shorten_says_how_much_it_left_out():
    assert shorten("abcdefghij", 4) == "ab\n[... 6 characters left out ...]\nij"
