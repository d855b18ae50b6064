import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reprise.events.errors import UsageError
from reprise.tools.eval.benchmarks import SCORERS, convert
from reprise.tools.eval.sources import read_rows
from support.strict_api import cell, say

REAL = {"id": "r", "context_window_text": "a roll, a roll", "question": "How many rolls?", "answer": "2"}
SYNTH = REAL | {"id": 7, "answer": "[2]", "answer_type": "ANSWER_TYPE.NUMERIC"}
SYNTH |= {"context_len": 1024, "context_window_text_with_labels": "the labels"}
LONGBENCH = {"_id": "b", "context": "it rained", "question": "Weather? ", "answer": "C", "difficulty": "easy"}
LONGBENCH |= {"choice_A": "sun", "choice_B": "fog", "choice_C": " rain", "choice_D": "snow"}


def synth(answer, kind):
    return SYNTH | {"answer": answer, "answer_type": f"ANSWER_TYPE.{kind}"}


@pytest.mark.parametrize(
    ("row", "scores"),
    [
        (SYNTH, {"Answer: 2": 1, "**Answer:** [4]": 0.5625, "1": 0.75, "Answer: 2.": 0, "": 0, "9" * 400: 0}),
        (SYNTH, {"after much counting I make it 2": 1, "Answer: 2\nNote: unsure": 0, " " * 30: 0}),
        (synth("[1234]", "USER"), {"User: 1234": 1, "User: 1235": 0}),
        (synth("['ham', 'spam']", "LABEL"), {"Label: ham": 1, "Label: Ham": 0, "Label: spam": 0}),
        (
            synth("['less common than']", "COMPARISON"),
            {"Answer: ham is less common than spam": 1, "Answer: ham is more common than spam": 0},
        ),
        (synth("[datetime.date(2023, 1, 5)]", "DATE"), {"Date: 01/05/2023": 1, "Date: 2023-05-01": 0, "Date: ?": 0}),
        (REAL, {r"\boxed{2}": 1, r"so \boxed{{3}}": 0.75, "2": 0}),
        (REAL | {"answer": "Fire Bolt"}, {r"\boxed{\text{fire bolt}}": 1, "Fire Bolt": 1, r"\boxed{Fire}": 0}),
        (REAL | {"answer": "a, b, c, d"}, {r"\boxed{d,a, x}": 0.5, r"\boxed{a}": 0, "a, b, c, d": 0}),
        (LONGBENCH, {"The correct answer is **(C)**": 1, "The correct answer is C.": 1, "C": 0}),
        (LONGBENCH, {"The correct answer is (A)": 0, "The correct answer is A. No: The correct answer is (C)": 1}),
    ],
)
def test_scores_follow_the_benchmarks_rules(row, scores):
    task = convert(row)
    assert {reply: SCORERS[task["scorer"]](reply, task["expect"]) for reply in scores} == scores


def test_a_row_becomes_a_task_and_any_other_is_left_alone():
    assert "Weather?\n(A) sun\n(B) fog\n(C) rain\n(D) snow\n" in convert(LONGBENCH)["prompt"]
    assert "the labels" not in str(convert(SYNTH))
    assert convert(own := {"id": 1, "prompt": "hi", "context": "a.txt", "_id": 2}) is own


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (SYNTH | {"answer": "[]"}, "OOLONG row: `answer` is '\\[\\]'"),
        (SYNTH | {"answer": "[open('x')]"}, "not a list of values"),
        (SYNTH | {"answer": "[datetime.date(2023, 13, 1)]"}, "month"),
        (REAL | {"question": None}, "question"),
        (LONGBENCH | {"answer": "E"}, "not A, B, C or D"),
        ({"_id": "b", "question": "?"}, "LongBench v2 row: .*missing required field `context`"),
    ],
)
def test_a_bad_row_is_refused_with_the_cause(row, cause):
    with pytest.raises(UsageError, match=cause):
        convert(row)


def write_parquet(path, rows):
    pytest.importorskip("pyarrow.parquet").write_table(pytest.importorskip("pyarrow").Table.from_pylist(rows), path)


def test_rows_come_from_an_array_or_parquet(tmp_path):
    rows = [SYNTH | {"id": id} for id in range(20)]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
    (tmp_path / "a.jsonl").write_text(json.dumps(SYNTH))
    write_parquet(tmp_path / "a.parquet", rows)
    assert list(read_rows(str(tmp_path / "a.jsonl"))) == [(1, SYNTH)]
    for name in ("a.json", "a.parquet"):
        assert list(read_rows(str(tmp_path / name))) == list(enumerate(rows, 1))
        (tmp_path / name).write_text("[{}, 3")
        with pytest.raises(UsageError, match=f"cannot read .*{name}"):
            list(read_rows(str(tmp_path / name)))
    with pytest.raises(UsageError, match="not a hub address"):
        list(read_rows("hf://../x"))


def test_eval_runs_the_benchmarks_rows(user):
    (tasks := user.folder / "rows.json").write_text(json.dumps([SYNTH, REAL, LONGBENCH]))
    replies = {"boxed": r"\boxed{2}", "Weather": "The correct answer is (C)", "rolls": "Answer: 3"}
    reply = lambda request: next(text for word, text in replies.items() if word in request.first_text)  # noqa: E731
    user.play(lambda request: say(reply(request)) if request.step else cell("print(context)"))
    user("eval", tasks, "--out", "out", "--jobs", 1)
    rows = map(json.loads, (user.workspace / "out" / "results.jsonl").read_text().splitlines())
    assert {row["id"]: row["score"] for row in rows} == {"7": 0.75, "r": 1, "b": 1}
    assert "it rained" in user.api.requests[-1].last_text


class Hub(BaseHTTPRequestHandler):
    """As much of the hub as it takes to serve one data set."""

    def do_GET(self):
        path, files, sha = self.path.partition("?")[0], self.server.files, "a" * 40
        listed = [{"type": "file", "path": name, "size": len(data), "oid": sha} for name, data in files.items()]
        if "/lab/rows" not in path:
            body, error = None, "RepoNotFound"
        elif "/resolve/" in path:
            body, error = files.get(path.rpartition("/")[2]), "EntryNotFound"
        elif "/tree/" in path:
            body, error = json.dumps(listed).encode() if path.endswith(sha) else None, "EntryNotFound"
        else:
            body = json.dumps(listed if "paths-info" in path else {"id": "lab/rows", "sha": sha}).encode()
        self.send_response(404 if body is None else 200)
        extra = {"X-Error-Code": error} if body is None else {"ETag": hashlib.sha256(body).hexdigest()}
        for name, value in {"Content-Length": len(body or b""), "X-Repo-Commit": sha, **extra}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body or b"")

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


LOAD = """
import datasets, sys
from reprise.events.errors import UsageError
from reprise.tools.eval.sources import read_rows
datasets.config.USE_PARQUET_EXPORT = False  # it would ask another host
for address in sys.argv[1:]:
    try:
        print([(number, row["id"]) for number, row in read_rows(address)])
    except UsageError as error:
        print(error)
"""


@pytest.mark.slow
def test_rows_come_from_the_hub_by_split_and_column(tmp_path):
    pytest.importorskip("datasets")
    write_parquet(tmp_path / "test.parquet", [SYNTH | {"id": id, "context_len": 1024 << id} for id in range(3)])
    write_parquet(tmp_path / "validation.parquet", [SYNTH])
    wanted = {
        "rows": "[(1, 0), (2, 1), (3, 2)]",
        "rows?split=validation": "[(1, 7)]",
        "rows?context_len=1024&context_len=4096": "[(1, 0), (3, 2)]",
        "rows?size=1": "has no column 'size'",
        "rows?split=dev": 'Unknown split "dev"',
        "rows?config=other": "'other' not found",
        "gone": "cannot read hf://lab/gone",
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files, url = (
            {file.name: file.read_bytes() for file in tmp_path.iterdir()},
            f"http://127.0.0.1:{hub.server_port}",
        )
        env = {"HF_ENDPOINT": url, "HTTPS_PROXY": url, "HF_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
        env |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        command = [sys.executable, "-c", LOAD, *(f"hf://lab/{address}" for address in wanted)]
        lines = subprocess.check_output(command, env=env, cwd=tmp_path, text=True).splitlines()
        hub.shutdown()
    assert [line for text, line in zip(wanted.values(), lines, strict=True) if text not in line] == []
