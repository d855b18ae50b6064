"""Refusing a stranger's pack that would expand to more than any checkpoint may hold.

Git trees share their parts, so a few of them can stand for more files than any disk has room for.
"""

from pathlib import Path
from typing import NamedTuple

from dulwich.objects import parse_tree

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.objects import contents, git
from reprise.kernel_bridge.files.scan import MAX_BYTES, MAX_DEPTH, MAX_FILES

MAX_LISTING_BYTES = 2_000_000_000  # of all the git trees in one bundle
TOO_LARGE = "The bundle's files expand to more than a checkpoint may hold, so none was taken."


class Total(NamedTuple):
    entries: int = 0
    size_bytes: int = 0


def check_expansion(store: Path) -> None:
    listing = git(store, "cat-file", "--batch-all-objects", "--batch-check", "--unordered")
    totals: dict[str, Total] = {}
    folder_ids = []
    listing_bytes = 0
    for line in listing.decode().splitlines():
        id, kind, size = line.split()
        if int(size) > disk.MAX_FILE_BYTES:
            raise RepriseError(TOO_LARGE)
        if kind == "tree":
            folder_ids.append(id)
            listing_bytes += int(size)
        else:
            totals[id] = Total(0, int(size))
    if listing_bytes > MAX_LISTING_BYTES:
        raise RepriseError(TOO_LARGE)
    folders = dict(zip(folder_ids, contents(store, folder_ids), strict=True))

    def total(id: str, depth: int) -> Total:
        if depth > MAX_DEPTH + 1:
            raise RepriseError(TOO_LARGE)
        if id in folders and id not in totals:
            parts = [total(child.decode(), depth + 1) for _, _, child in parse_tree(folders[id], 20)]
            entries = len(parts) + sum(part.entries for part in parts)
            totals[id] = Total(entries, sum(part.size_bytes for part in parts))
        found = totals.get(id, Total())
        if found.entries > MAX_FILES or found.size_bytes > MAX_BYTES:
            raise RepriseError(TOO_LARGE)
        return found

    for id in folder_ids:
        total(id, 0)
