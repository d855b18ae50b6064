"""The invariant of the command layer, on logs written by hand."""

import contextlib

import pytest

from reprise.events.config import Config
from reprise.events.home import Blanked
from reprise.events.receipts import STREAM, CommandAccepted, PlacementPromised, StagingClosed, StagingOpened
from reprise.events.record import Record
from reprise.events.session import SessionCreated, SessionRemoved, SessionRenamed
from reprise.events.storage.writer import Writer
from reprise.events.values import Rights
from reprise.tools.invariants.commands import commands_apply_once
from support.samples import sample_records

CONFIG = Config("model", Rights("/project"), "/project")
OPENED = (STREAM, next(record.event for record in sample_records() if isinstance(record.event, StagingOpened)))
PROMISED = (STREAM, PlacementPromised(1))
CLOSED = (STREAM, StagingClosed(1))


def accepted(request):
    return STREAM, CommandAccepted(request, "start")


def created(session, name, parent=None):
    return session, SessionCreated(name, "project", parent or session, CONFIG, "", {}, "0", parent)


@pytest.fixture
def check(tmp_path):
    def check(events):
        writer = Writer(tmp_path / "log.db")
        with contextlib.closing(writer.log):
            writer.append([Record(id, stream, 0, None, event) for id, (stream, event) in enumerate(events, 1)])
            return list(commands_apply_once(writer.log))

    return check


HEALTHY = {
    "two requests": [accepted("a"), accepted("b")],
    "a name shared before there were commands": [created("a", "x"), created("b", "x"), accepted("a")],
    "the name of a removed root": [accepted("a"), created("a", "x"), ("a", SessionRemoved()), created("b", "x")],
    "the name of a sub-agent": [accepted("a"), created("a", "x"), created("b", "x", parent="a")],
    "a name given up": [accepted("a"), created("a", "x"), ("a", SessionRenamed("y")), created("b", "x")],
    "a staging that is placed": [OPENED, PROMISED, CLOSED],
    "a staging that is given up": [OPENED, CLOSED],
    "a staging that is under way": [OPENED, PROMISED],
}
BROKEN = {
    "event 3 accepts the request a again": [accepted("a"), accepted("b"), accepted("a")],
    "event 3 gives a second root the name 'x'": [created("a", "x"), accepted("a"), created("b", "x")],
    "event 4 gives a second root the name 'y'": [
        created("a", "x"),
        created("b", "y"),
        accepted("a"),
        ("a", SessionRenamed("y")),
    ],
    "event 1 promises the files of staging 1, which is not open": [PROMISED],
    "event 3 promises the files of staging 1, which is not open": [OPENED, CLOSED, PROMISED],
    "event 3 promises the files of staging 1 again": [OPENED, PROMISED, PROMISED],
    "event 3 closes staging 1, which is not open": [OPENED, CLOSED, CLOSED],
}


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_log_passes(check, case):
    assert check(HEALTHY[case]) == []


@pytest.mark.parametrize("violation", BROKEN)
def test_a_violation_is_named(check, violation):
    assert check(BROKEN[violation]) == [violation]


def test_a_staging_whose_opening_was_blanked_may_be_closed(tmp_path):
    writer = Writer(tmp_path / "log.db")
    with contextlib.closing(writer.log):
        writer.append([Record(1, STREAM, 0, None, OPENED[1]), Record(2, STREAM, 0, None, CLOSED[1])])
        writer.blank([], retired=[1], sessions=[])
        assert isinstance(writer.log.get(1).event, Blanked)
        assert list(commands_apply_once(writer.log)) == []
