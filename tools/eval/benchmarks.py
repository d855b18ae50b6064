"""Public long-context benchmarks: how a row becomes a task, and how it is scored."""

import ast
import datetime
import re
from collections.abc import Callable
from typing import Any

import msgspec

from reprise.events.errors import UsageError

CHOICES = ("A", "B", "C", "D")
COMPARISONS = ("more common", "less common", "same frequency")
SHORT_CHARS = 20  # OOLONG takes a reply that is shorter than this as it stands
_ASK = "Answer this question about the text in `context`."
_OOLONG_SCORERS = {"ANSWER_TYPE.NUMERIC": "oolong-number", "ANSWER_TYPE.DATE": "oolong-date"}


class Oolong(msgspec.Struct):
    id: int | str
    context_window_text: str
    question: str
    answer: str
    answer_type: str = ""  # only OOLONG-synth has it


class LongBench(msgspec.Struct, rename={"id": "_id"}):
    id: str
    context: str
    question: str
    choice_A: str
    choice_B: str
    choice_C: str
    choice_D: str
    answer: str


def convert(row: dict[str, Any]) -> dict[str, Any]:
    """An OOLONG or LongBench v2 row as a task row. Any other row is returned as it is."""
    try:
        if "context_window_text" in row:
            return _oolong_task(msgspec.convert(row, Oolong))
        longbench = "choice_A" in row or {"_id", "question"} <= row.keys()
        return _longbench_task(msgspec.convert(row, LongBench)) if longbench else row
    except ValueError as error:
        name = "OOLONG" if "context_window_text" in row else "LongBench v2"
        raise UsageError(f"this is not a whole {name} row: {error}") from None


def _task(id: int | str, question: str, form: str, text: str, expect: str, scorer: str) -> dict[str, Any]:
    prompt = f"{_ASK}\n\n{question.strip()}\n\n{form}"
    return {"id": str(id), "prompt": prompt, "context_text": text, "expect": expect, "scorer": scorer}


def _longbench_task(row: LongBench) -> dict[str, Any]:
    if row.answer not in CHOICES:
        raise ValueError(f"`answer` is {row.answer!r}, not A, B, C or D")
    choices = (f"({letter}) {getattr(row, f'choice_{letter}').strip()}" for letter in CHOICES)
    form = "Reply with `The correct answer is (X)`, where X is the letter that you choose."
    return _task(row.id, "\n".join([row.question.strip(), *choices]), form, row.context, row.answer, "longbench-v2")


def _oolong_task(row: Oolong) -> dict[str, Any]:
    if not row.answer_type:
        form = r"Put your answer in \boxed{}, with commas between the items of a list."
        return _task(row.id, row.question, form, row.context_window_text, row.answer, "oolong-real")
    form, scorer = "End your reply with the answer, in the form asked for.", _OOLONG_SCORERS.get(row.answer_type)
    return _task(row.id, row.question, form, row.context_window_text, _first(row.answer), scorer or "oolong")


def _first(answers: str) -> str:
    """OOLONG-synth prints its answers as a Python list, and only the first one counts."""
    if date := re.match(r"\[datetime\.date\((\d+), (\d+), (\d+)\)", answers):
        return str(datetime.datetime(int(date[1]), int(date[2]), int(date[3])))
    try:
        match ast.literal_eval(answers):
            case [first, *_]:
                return str(first)
    except (SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"`answer` is {answers[:80]!r}, which is not a list of values") from error
    raise ValueError(f"`answer` is {answers[:80]!r}, not a list with an answer in it")


def _stated(answer: str) -> str:
    """The part of a reply that OOLONG-synth scores."""
    if ":" not in answer:
        return answer if len(answer) < SHORT_CHARS else "".join(answer.split()[-1:])
    last = re.sub(r"[*\[\]]", "", answer.rpartition(":")[2].strip())
    return next((phrase for phrase in COMPARISONS if phrase in last), last) if len(last) >= SHORT_CHARS else last


def _integer(text: str) -> int | None:
    try:
        return int(text)
    except ValueError:
        return None


def _closeness(given: int | None, wanted: int | None) -> float:
    return 0.0 if given is None or wanted is None else 0.75 ** min(abs(given - wanted), 10_000)  # 0.0 long before that


def oolong(answer: str, expect: str) -> float:
    stated = _stated(answer)
    return float(stated == expect or (stated in COMPARISONS and stated in expect))


def oolong_number(answer: str, expect: str) -> float:
    return oolong(answer, expect) or _closeness(_integer(_stated(answer)), _integer(expect))


def oolong_date(answer: str, expect: str) -> float:
    from dateutil.parser import parse

    try:
        return float(parse(_stated(answer)) == parse(expect))
    except (ValueError, ArithmeticError):
        return oolong(answer, expect)


def oolong_real(answer: str, expect: str) -> float:
    box = re.search(r"\\boxed\{\\text\{([^}]*)\}\}", answer) or re.search(r"\\boxed\{+([^}]*)\}", answer)
    given = box[1] if box else answer
    if (wanted := _integer(expect)) is not None:
        return _closeness(_integer(given) if box else None, wanted)
    if "," not in expect:
        return float(given.strip().lower() == expect.strip().lower())
    if not (box and "," in given):  # the benchmark does not take one item as a list
        return 0.0
    items = [item for item in map(str.strip, expect.split(",")) if item]
    return len(set(items) & set(map(str.strip, given.split(",")))) / max(len(items), 1)


def longbench(answer: str, expect: str) -> float:
    plain = answer.replace("*", "")
    found = (re.search(f"The correct answer is {letter}", plain) for letter in (r"\(([A-D])\)", "([A-D])"))
    return float(next((match[1] for match in found if match), "") == expect)


SCORERS: dict[str, Callable[[str, str], float]] = {
    "oolong": oolong,
    "oolong-number": oolong_number,
    "oolong-date": oolong_date,
    "oolong-real": oolong_real,
    "longbench-v2": longbench,
}
