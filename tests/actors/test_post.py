"""An ask fails with the actor that owes its answer."""

import pytest
import trio
import trio.testing
import zmq

from reprise.actors.post import Post
from reprise.events.errors import RepriseError
from reprise.events.messages.base import Reply
from reprise.events.messages.session import Leave


@pytest.fixture
def post():
    context = zmq.Context()
    yield Post(context, start=lambda mailbox: None)
    context.destroy(linger=0)


async def outcome_of(post, actors):
    """Ask the actor at "first", which `actors` plays once it has taken the message."""

    async def play():
        mailbox = post.wake("first")
        actors(mailbox, await mailbox.receive())

    async with trio.open_nursery() as tasks:
        tasks.start_soon(play)
        try:
            return await post.ask("first", Leave())
        except RepriseError as error:
            return str(error)


async def test_an_ask_fails_if_its_actor_ends_after_taking_it(post):
    assert await outcome_of(post, lambda mailbox, message: post.close(mailbox, "it broke")) == "it broke"


async def test_an_answer_given_before_the_end_counts(post):
    def answer(mailbox, message):
        post.offer(message.reply_to, Reply("here"))
        post.close(mailbox)

    assert await outcome_of(post, answer) == "here"


async def test_an_ask_that_is_passed_on_is_owed_by_the_next_actor(post):
    def pass_on(mailbox, message):
        post.send("second", message)
        post.close(mailbox, "the first broke")
        post.close(post.wake("second"), "the second broke")

    assert await outcome_of(post, pass_on) == "the second broke"


async def test_an_ask_that_is_passed_on_to_nobody_fails(post):
    assert await outcome_of(post, lambda mailbox, message: post.offer("nobody", message)) == "nobody is not running"
