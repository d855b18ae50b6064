import pytest
from msgspec.structs import replace

from reprise.events.autonomy import (
    GoalPaused,
    GoalSet,
    JobFinished,
    JobKilled,
    JobStarted,
    ScheduleRead,
    Timer,
    TimerCancelled,
    TimerCancelRequested,
    TimerFired,
    TimerRequested,
    TimerSet,
)
from reprise.events.host_calls import (
    AwaitJob,
    CancelHeartbeat,
    CreateHeartbeat,
    EndGoal,
    GetGoal,
    ListTimers,
    StartJob,
    StopJob,
)
from reprise.events.kernel import HostAnswered
from reprise.events.model import ModelRequested
from reprise.events.session import BranchStarted, ConfigChanged, StopRequested, TextAppended, TurnEnded
from support.deciding import START, every, one


def with_goal(story):
    story.play(GoalSet("reach the moon"))
    story.prompt("reach the moon")
    return story


def in_a_cell(story, call):
    """One step whose cell makes this call. Returns what the call led to."""
    story.start_cell(repr(call))
    decisions = story.call(call)
    story.end_cell()
    return decisions


def start_job(story, command="make", wait=True):
    return one(story.call(StartJob(command, "/project", wait)), HostAnswered).value


def end_gate(story, code, **fields):
    job, _ = story.state.gates.running
    return story.play(JobFinished(job, code, "checking", **fields))


def test_a_goal_lasts_until_the_agent_completes_it(given):
    story = with_goal(given())
    assert one(story.reply("half"), TextAppended).nudge == "goal"
    assert one(in_a_cell(story, GetGoal()), HostAnswered).value == "reach the moon"
    in_a_cell(story, EndGoal("there"))
    assert one(story.reply("landed"), TurnEnded) == TurnEnded("done", "landed")
    story.prompt("more")
    assert one(in_a_cell(story, EndGoal("again")), HostAnswered).fault == "no_goal"


def test_a_blocked_goal_stays_open(given):
    story = with_goal(given())
    in_a_cell(story, EndGoal("need a password", blocked=True))
    ended = one(story.reply("stuck"), TurnEnded)
    assert ended.status == "blocked" and "need a password" in ended.text
    story.prompt("it is hunter2")
    assert one(story.reply("thanks"), TextAppended).nudge == "goal"


def test_a_paused_goal_lets_the_turn_end(given):
    story = with_goal(given())
    story.play(GoalPaused(True))
    assert one(story.reply("resting"), TurnEnded) == TurnEnded("done", "resting")
    story.play(GoalPaused(False))
    story.prompt()
    assert one(story.reply("hm"), TextAppended).nudge == "goal"


def test_talk_about_a_goal_is_warned_of_once_and_then_stopped(given):
    story = with_goal(given())
    assert "will be stopped" not in one(story.reply("working on it"), TextAppended).text
    assert "will be stopped" in one(story.reply("working on it"), TextAppended).text
    assert one(story.reply("working on it"), TurnEnded).limit == "progress"


@pytest.mark.parametrize("guarded", [True, False])
def test_a_loop_is_warned_of_once_and_then_stopped(given, guarded):
    story = given(progress_guard=guarded)
    story.prompt()
    steps = [story.step("print(1)", "1") for _ in range(7)]
    warned = [number for number, decisions in enumerate(steps, 1) if every(decisions, TextAppended)]
    assert warned == ([4] if guarded else [])
    assert [ended.limit for ended in every(steps[-1], TurnEnded)] == (["progress"] if guarded else [])


def test_a_goal_that_waits_on_a_job_makes_no_calls(given):
    story = with_goal(given())
    story.start_cell()
    job = start_job(story)
    story.end_cell()
    assert one(story.reply("waiting"), TurnEnded).interim
    assert story.wait(3600) == [] and story.state.turn.status == "waiting"
    woken = story.play(JobFinished(job, 3, "built"))
    assert "exited with 3.\nbuilt" in one(woken, TextAppended).text and every(woken, ModelRequested)


def test_a_goal_whose_timer_is_cancelled_does_not_pass_for_done(given):
    story = with_goal(given())
    timer = one(in_a_cell(story, CreateHeartbeat("look again", 3600)), HostAnswered).value
    assert one(story.reply("waiting"), TurnEnded).interim and story.state.turn.status == "waiting"
    assert one(story.play(TimerCancelRequested(timer)), TextAppended).nudge == "wait"


def test_an_awaited_job_is_heard_once_and_a_server_does_not_hold_the_run(given):
    story = given()
    story.prompt()
    story.start_cell()
    server = start_job(story, "serve", wait=False)
    job = start_job(story)
    assert story.call(AwaitJob(job)) == []
    assert one(story.play(JobFinished(job, 0, "hi")), HostAnswered).value == [0, "hi", ""]
    assert one(story.call(AwaitJob(10**6)), HostAnswered).fault == "no_such_job"
    assert not every(story.end_cell(), TextAppended)
    assert not one(story.reply("done"), TurnEnded).interim
    assert story.when(StopRequested("stop")) == [JobKilled(server)]


def test_the_model_hears_of_jobs_that_a_stop_ended_but_not_of_those_it_stopped(given):
    story = given()
    story.prompt()
    story.start_cell()
    unwanted = start_job(story, "sleep 1000")
    wanted = start_job(story, "sleep 2000")
    assert one(story.call(StopJob(unwanted)), JobKilled).job == unwanted
    story.play(JobFinished(unwanted, None, "It was stopped."))
    story.end_cell()
    story.reply("waiting")
    assert one(story.when(StopRequested("stop")), JobKilled).job == wanted
    story.play(JobFinished(wanted, None, "It was stopped."))
    told = one(story.prompt(), TextAppended).text
    assert "(`sleep 2000`) ended.\nIt was stopped." in told and "sleep 1000" not in told


def test_a_job_does_not_run_on_after_a_rewind(given):
    story = given()
    story.prompt()
    story.start_cell()
    job = start_job(story)
    story.play(BranchStarted("You went back.", story.state.config))
    assert "does not run on" in one(story.prompt(), TextAppended).text
    story.start_cell()
    assert one(story.call(AwaitJob(job)), HostAnswered).value is None


def test_gates_run_in_order_and_a_failure_goes_back_to_the_model(given):
    story = given(gates=("lint", "test"))
    story.prompt()
    assert one(story.reply("done"), JobStarted).command == "lint"
    assert one(end_gate(story, 0, files="A"), JobStarted).command == "test"
    assert "`test` failed with exit code 1:\nchecking" in one(end_gate(story, 1, files="A"), TextAppended).text
    story.step("mend()")
    assert one(story.reply("now"), JobStarted).unless == "A"
    end_gate(story, 0, files="B")
    assert one(end_gate(story, 0, files="B"), TurnEnded) == TurnEnded("done", "now")


def test_a_gate_that_keeps_failing_on_the_same_files_ends_the_turn(given):
    story = given(gates=("test",))
    story.prompt()
    story.reply("done")
    end_gate(story, 1, files="A")
    story.step("1")
    story.reply("really")
    assert "not run again" in one(end_gate(story, None, unchanged=True), TextAppended).text
    story.step("2")
    story.reply("truly")
    assert one(end_gate(story, None, unchanged=True), TurnEnded).limit == "gate"
    story.play(ConfigChanged(replace(story.state.config, gates=("other",))))
    story.prompt()
    assert one(story.reply("done"), JobStarted).command == "other"


def test_a_failed_gate_opens_the_goal_again_and_runs_again_after_a_job(given):
    story = with_goal(given(gates=("curl",)))
    in_a_cell(story, EndGoal("there"))
    story.reply("done")
    assert "goal is open again" in one(end_gate(story, 1, files="A"), TextAppended).text
    assert one(story.reply("done"), TextAppended).nudge == "goal"
    in_a_cell(story, StartJob("serve", "/project", wait=False))
    in_a_cell(story, EndGoal("there"))
    assert one(story.reply("done"), JobStarted).unless == ""


def test_beats_missed_during_a_long_cell_come_as_one(given):
    story = given()
    story.prompt()
    story.start_cell()
    story.play(TimerRequested(Timer("status?", "user", START + 10, every_s=10)))
    assert story.wait(35) == []
    decisions = story.end_cell()
    fired = one(decisions, TimerFired)
    assert (fired.missed, fired.next) == (2, START + 40)
    assert "(2 missed): status?" in one(decisions, TextAppended).text


def test_the_agent_can_cancel_only_its_own_timers(given):
    story = given()
    users = story.id_of(one(story.play(TimerRequested(Timer("beat", "user", START + 99))), TimerSet))
    story.prompt()
    story.start_cell()
    own = one(story.call(CreateHeartbeat("mine", 60)), HostAnswered).value
    assert [timer["id"] for timer in one(story.call(ListTimers()), HostAnswered).value] == [users, own]
    assert one(story.call(CancelHeartbeat(users)), HostAnswered).fault == "users_timer"
    assert one(story.call(CancelHeartbeat(own)), TimerCancelled).timer == own
    assert one(story.call(CancelHeartbeat(own)), HostAnswered).fault == "no_such_timer"


def test_a_stop_pauses_timers_until_the_user_speaks(given):
    story = given()
    story.play(TimerRequested(Timer("beat", "user", START + 10, every_s=10)))
    assert story.state.turn.status == "scheduled"
    story.play(StopRequested("stop"))
    assert story.wait(100) == []
    assert one(story.prompt(), TimerFired).missed == 9


def test_a_schedule_fires_by_the_logged_reading_and_not_by_the_calendar(given):
    story = given()
    timer = Timer("stand-up", "user", START + 10, cron="no library reads this", zone="Nor/This")
    id = story.id_of(one(story.play(TimerRequested(timer)), TimerSet))
    assert story.wait(20) == []
    story.when(ScheduleRead(id, 0, START + 30))
    assert story.wait(20) == []  # that reading has run out
    story.when(ScheduleRead(id, 1, START + 50))
    fired = one(story.wait(1), TimerFired)
    assert (fired.missed, fired.next) == (1, START + 50)
