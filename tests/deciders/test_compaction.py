from reprise.actors.deciders import compaction
from reprise.events.autonomy import GoalSet
from reprise.events.config import Refining
from reprise.events.host_calls import Compact, Spawn, StartJob
from reprise.events.model import CallPlanned, ModelFailed, Usage
from reprise.events.session import (
    CompactionFailed,
    CompactionRequested,
    CompactionStarted,
    ContextOpened,
    TextAppended,
    TurnEnded,
)
from support.deciding import every, one


def overflow(story):
    return story.play(ModelFailed(story.state.calls.main, "overflow", "prompt is too long"))


def test_a_full_window_opens_a_context_with_all_that_the_work_needs(given):
    story = given(context_window=10_000)
    story.play(GoalSet("reach the moon"))
    story.prompt("never touch main.py")
    story.start_cell(usage=Usage(input=7000))
    story.call(Spawn("work", "w"))
    story.call(StartJob("make", "/project"))
    assert not every(story.end_cell(), CompactionStarted)
    story.start_cell("last()", usage=Usage(input=8100))
    assert one(story.end_cell(), CompactionStarted).piece_chars == 0
    decisions = story.reply("SUMMARY")
    opened = one(decisions, ContextOpened)
    for fact in ("never touch main.py", "SUMMARY", "w (working)", "reach the moon", "is running: make"):
        assert fact in opened.text
    assert opened.kept == 2  # the last reply and its result
    assert one(decisions, CallPlanned).purpose == "turn"


def test_a_new_prompt_is_delivered_after_the_compaction_that_it_needs(given):
    story = given(context_window=10_000)
    story.prompt()
    story.reply("done", usage=Usage(input=8500))
    assert not every(story.prompt("next"), TextAppended)
    assert one(story.reply("SUMMARY"), TextAppended).text == "next"


def test_a_cell_and_the_user_can_ask_for_one(given):
    story = given()
    assert every(story.play(CompactionRequested()), CompactionFailed)
    story.prompt()
    story.start_cell()
    assert not every(story.call(Compact("keep the numbers")), CompactionStarted)
    assert "keep the numbers" in one(story.end_cell(), CallPlanned).question
    story.reply("SUMMARY")
    story.reply("done")
    assert "keep the names" in one(story.play(CompactionRequested("keep the names")), CallPlanned).question
    assert not every(story.reply("SUMMARY"), CallPlanned)


def test_a_history_twice_the_window_is_compacted_in_pieces(given):
    story = given()
    story.prompt()
    for number in range(12):
        story.step(f"show({number})", f"fact{number} " * 2000)
    decisions = story.play(ModelFailed(story.state.calls.main, "overflow", "too long", window=15_000))
    questions = []
    while not every(decisions, ContextOpened):
        questions.append(one(decisions, CallPlanned).question)
        decisions = story.reply(f"SUMMARY {len(questions)}")
    assert len(questions) > 2 and "SUMMARY 1" in questions[1]
    assert all(f"fact{number} " in "".join(questions) for number in range(12))
    assert f"SUMMARY {len(questions)}" in one(decisions, ContextOpened).text


def test_attempts_shrink_and_are_capped_when_nothing_helps(given):
    story = given()
    story.prompt()
    sizes = []
    for _ in range(compaction.MAX_ATTEMPTS):
        decisions = overflow(story)
        while not every(decisions, ContextOpened):
            decisions = story.reply("long " * 20_000)
        sizes.append(len(one(decisions, ContextOpened).text))
    assert sizes == sorted(set(sizes), reverse=True)
    assert one(overflow(story), TurnEnded).cause == "compaction"


def test_a_model_that_gives_no_summary_fails_the_turn(given):
    story = given()
    story.prompt()
    overflow(story)
    for _ in range(compaction.MAX_ATTEMPTS - 1):
        assert every(story.reply(""), CompactionStarted)
    assert one(story.reply(""), TurnEnded).cause == "compaction"


def test_of_too_many_instructions_the_first_and_the_last_stay(given):
    story = given(context_window=3000)  # room for 1,200 characters, and so for four messages
    for text in ("first", "second", "third", "fourth", "L" * 2000, "sixth"):
        story.prompt(text)
        story.reply("ok")
    story.play(CompactionRequested())
    text = one(story.reply("SUMMARY"), ContextOpened).text
    assert "first\n\n<notice>2 more messages came here" in text
    assert "second" not in text and "third" not in text and "fourth" in text and "sixth" in text
    assert 1100 < text.count("L") < 1200


def test_2000_steps_in_a_small_window_never_overflow_it_or_lose_the_users_words(given):
    story = given(context_window=8000, refine=Refining(every=0))
    story.prompt("never touch main.py")
    openings = []
    for step in range(2000):
        assert story.state.conversation.tokens(bytes_per_token=3) < 8000
        if every(story.step(f"print({step})", "pad " * 20), CompactionStarted):
            openings.append(one(story.reply("SUMMARY"), ContextOpened).text)
    assert len(openings) > 20
    assert all("never touch main.py" in text for text in openings)
