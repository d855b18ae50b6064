"""The program that matches `refine.forbid`. It imports nothing of Reprise, so that it starts quickly.

It prints a line for each pattern: the position of the first text that it matches, or -1.
"""

import json
import re
import signal
import sys


def first_match(pattern: str, texts: list[str]) -> int:
    for position, text in enumerate(texts):
        if re.search(pattern, text):
            return position
    return -1


def main() -> None:
    patterns, texts, limit_s = json.load(sys.stdin)
    # The timer counts CPU time, so a busy machine refuses nothing. Its signal kills, even if the daemon is gone.
    signal.setitimer(signal.ITIMER_PROF, limit_s)
    for pattern in patterns:
        position = first_match(pattern, texts)
        print(position, flush=True)
        if position >= 0:
            return


if __name__ == "__main__":
    main()
