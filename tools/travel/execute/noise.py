"""What differs between two runs of the same code, and so is no divergence."""

import difflib
import re
import time
from collections.abc import Iterable

from reprise.events.text import shorten
from reprise.tools.travel.compare import shared_length

DAY_S, MAX_DIFF_CHARS, MAX_DIFF_LINES = 86_400, 8000, 2000
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d?\d:\d\d:\d\d(?:[.,]\d+)?"
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?(?:e-?\d+)?"
_UNIT = r"(?:[nuµμm]?s|secs?|(?:milli|micro)?seconds?|it/s|s/it)"
_DATED = re.compile(rf"(\d{{4}}-\d\d-\d\d)(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z| ?[+-]\d\d:?\d\d)?)?|\b{_CLOCK}")
_EPOCH = re.compile(r"(?<![\w.])(\d{10})(\d{3}|\d{9}|\.\d+)?\b")
_DATETIME = re.compile(r"datetime\((\d{4}), (\d+), (\d+)[\d, ]*")
_MASKS = [
    (re.compile(pattern, re.MULTILINE), mask)
    for pattern, mask in (
        (r"(?s)\A\[background output\]\n.*?\n\[end of background output\]\n", ""),
        (r"/[^\s'\"]{0,300}?/trees/[0-9a-f]{12}/scratch(-read-only)?", "<scratch>"),
        (r"\btmp(\.\w{10}|[a-z0-9_]{8})|(?<=/pytest-)\d+\b", "<temporary>"),
        # pytest cuts long values short, in the middle of an address or a path too.
        (
            r"(?<= at )0x[0-9a-f]{0,16}(?=\.\.\.)|(?<=\.\.\.)[0-9a-fx]{1,14}(?=>)|(?<=')/[^\s']{0,200}(?=\.\.\.)",
            "<cut>",
        ),
        (r"(?<= at )0x[0-9a-fA-F]{6,16}\b|\b0x0*[57f][0-9a-f]{11}\b|(?<= id=')\d+(?='>)", "<address>"),
        (
            rf"\b(\w{{3}},? )?({_MONTH} +\d+|\d+ {_MONTH} \d{{4}}) +\d\d:\d\d(:\d\d( [AP]M)?( [A-Z]+)?( \d{{4}})?)?",
            "<time>",
        ),
        (rf"(?<![\w.])(\d+m(in)? ?)?{_NUMBER} ?{_UNIT}\b( \(\d+:\d\d:\d\d\))?", "<duration>"),
        (
            r"(?i)\b((elapsed|took|duration|(run|wall[ _]?)time|time)['\"]?[:= ]{1,3})\d+\.\d+(e-\d+)?",
            r"\1<duration>",
        ),
        (r"^Your branch .*\n(and have .*\n)?(  \(use .*\n)?\n?", ""),  # from git: the copy has no remotes
        (r"(?<=^Dropped refs/stash@).*", "<commit>"),
        # Of `ls -l`, what depends on the file system and on how the copy was made.
        (r"^total [\d.]+\w?\n(?=[-dl][-r][-w])|^(d[-rwxsStT]{9}\S?( +\S+){4}|-[-rwxsStT]{9}\S?( +\S+){3}) +", ""),
        (r"\[\d\d:\d\d<[\d:?]+", "[<duration>"),
        (r"^={3,} (.*) ={3,}$", r"=== \1 ==="),  # pytest pads a line that holds a duration to a fixed width
    )
]
LISTING = re.compile(r"\b(find|rg|du|grep +-\w*[rR]\w*) |\b(listdir|scandir|iterdir|walk|[ri]?glob)\(")
_TIMING = re.compile(r"(time|perf_counter|monotonic)\(\) *- *\w+\)?\s*\Z")


class Noise:
    def __init__(self, times: Iterable[float], copy: str, workspace: str) -> None:
        """Only dates near the recording or the present are timestamps. Any other is data."""
        self.copy, self.workspace = copy, workspace
        days = {int(at // DAY_S) for at in (*times, time.time()) if 0 < at < 1e10}
        self.days = {day + step for day in days for step in (-1, 0, 1)}
        self.dates = {time.strftime("%Y-%m-%d", time.gmtime(day * DAY_S)) for day in self.days}
        self.commits: set[str] = set()  # short ids of those that cells made, which depend on the time

    def mask(self, text: str, code: str = "") -> str:
        text = text.replace(self.copy, self.workspace)
        self.commits.update(re.findall(r"(?m)^\[\S+ (?:\(root-commit\) |HEAD )?([0-9a-f]{7})[0-9a-f]*\] ", text))
        text = re.sub(r"\b[0-9a-f]{7,40}\b", lambda m: "<commit>" if m[0][:7] in self.commits else m[0], text)
        for pattern, mask in _MASKS:
            text = pattern.sub(mask, text)
        text = _DATED.sub(lambda m: "<time>" if not m[1] or m[1] in self.dates else m[0], text)
        text = _EPOCH.sub(lambda m: "<time>" if int(m[1]) // DAY_S in self.days else m[0], text)
        text = _DATETIME.sub(lambda m: "<time>" if f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}" in self.dates else m[0], text)
        if _TIMING.search(code[-200:]):
            text = re.sub(rf"{_NUMBER}\s*\Z", "<duration>", text)
        if re.search(r"\bid\(", code):
            text = re.sub(r"\b\d{14,15}\b", "<address>", text)
        return re.sub(r"\{([^{}:\n]+)\}", lambda m: "{" + ", ".join(sorted(m[1].split(", "))) + "}", text)

    def diff(self, what: str, recorded: str, replayed: str, code: str = "") -> str:
        """Empty if the two differ only by noise."""
        if recorded == replayed:
            return ""
        old, new = (self.mask(text, code).split("\n") for text in (recorded, replayed))
        if LISTING.search(code) and sorted(old) == sorted(new):  # each folder has an order of its own
            return ""
        if max(len(old), len(new)) > MAX_DIFF_LINES and old != new:  # difflib takes quadratic time
            start = max(0, shared_length(old, new) - 3)
            old, new = old[start : start + MAX_DIFF_LINES], new[start : start + MAX_DIFF_LINES]
        lines = difflib.unified_diff(old, new, f"recorded {what}", f"replayed {what}", lineterm="")
        return shorten("\n".join(lines), MAX_DIFF_CHARS)
