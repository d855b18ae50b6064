"""A run's folder: what was asked, a row for each attempt, and the bundles."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from reprise.events.errors import UsageError
from reprise.events.harness import Edit
from reprise.events.session import Ending
from reprise.tools.eval.tasks import digest

_encode = msgspec.json.Encoder().encode_lines


class Plan(msgspec.Struct, frozen=True):
    """Everything that a score depends on. A run goes on only with the same."""

    tasks: dict[str, str]  # id: digest, in order
    repeats: int
    harness: str
    settings: dict[str, Any]

    def facts(self) -> dict[str, Any]:
        tasks = {f"task {id!r}": content for id, content in self.tasks.items()}
        return {"repeats": self.repeats, "harness": self.harness, **self.settings, **tasks, "task order": [*tasks]}


class Result(msgspec.Struct):
    id: str | int
    attempt: int
    score: float | None = None  # None exactly if the status is "error"
    status: Ending | Literal["error"] = "error"
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    bundle: str | None = None
    answer: str = ""
    detail: str = ""


class Outcome(msgspec.Struct):
    result: Result
    bundle: bytes = b""
    harness: list[Edit] = []  # what a continual run has accepted so far
    unusable: str = ""  # why no attempt can reach the model, such as a missing key


def _write(path: Path, data: bytes, append: bool = False) -> None:
    with open(draft := path if append else path.with_name(f".{path.name}"), "ab" if append else "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _decode(path: Path, kind: Any) -> list[Any]:
    """A last line with no end was cut short by a crash, and does not count."""
    try:
        return msgspec.json.Decoder(kind).decode_lines(path.read_bytes().rpartition(b"\n")[0] if path.exists() else b"")
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged: {error}") from None


class Run:
    def __init__(self, folder: Path) -> None:
        if not (plans := _decode(folder / "run.json", Plan)):
            raise UsageError(f"{folder} holds no eval run: it has no run.json")
        self.folder, self.size = folder, len(plans[0].tasks) * plans[0].repeats
        self.plan: Plan = plans[0]
        self.results: list[Result] = _decode(folder / "results.jsonl", Result)
        self.retried: list[Result] = _decode(folder / "retried.jsonl", Result)  # errors that a resume ran again

    @property
    def scored(self) -> list[Result]:
        return [result for result in self.results if result.score is not None]

    def add(self, outcome: Outcome) -> None:
        """The row comes last, so all that it names is there."""
        result = outcome.result
        if outcome.bundle:
            label = re.sub(r"[^\w-]+", "_", str(result.id), flags=re.ASCII)[:60]
            result.bundle = f"bundles/{label}.{result.attempt}.{digest(outcome.bundle)[:8]}.bundle"
            _write(self.folder / result.bundle, outcome.bundle)
            if self.plan.harness == "continual":
                _write(self.folder / f"{result.bundle}.harness", _encode(outcome.harness))
        _write(self.folder / "results.jsonl", _encode([result]), append=True)
        self.results.append(result)

    def harness_after(self, result: Result) -> list[Edit]:
        return msgspec.json.Decoder(Edit).decode_lines((self.folder / f"{result.bundle}.harness").read_bytes())


@contextlib.contextmanager
def opened(folder: Path, plan: Plan) -> Iterator[Run]:
    """Begin a run, or take up the one that is there, less its errors."""
    (folder / "bundles").mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another eval is writing to {folder}: wait for it, or choose another --out") from None
        begun = any((folder / name).exists() for name in ("run.json", "results.jsonl", "report.html"))
        if not begun or not ((earlier := Run(folder)).results or earlier.retried):
            _write(folder / "run.json", _encode([plan]))
        run = Run(folder)
        old, new = run.plan.facts(), plan.facts()
        if changed := [name for name in old | new if digest(old.get(name)) != digest(new.get(name))]:
            raise UsageError(f"{folder} holds a run that differs in {', '.join(changed[:5])}: choose another --out")
        if errors := [result for result in run.results if result.score is None and result not in run.retried]:
            _write(folder / "retried.jsonl", _encode(run.retried + errors))
        _write(folder / "results.jsonl", _encode(run.scored))
        yield Run(folder)
