"""A pack from elsewhere enters the store only if it holds nothing but whole trees that a capture could have made."""

import os
import re
import tempfile
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk, objects
from reprise.kernel_bridge.files.git import git
from reprise.kernel_bridge.files.scan import MAX_BYTES, MAX_DEPTH, MAX_FILES

ENTRY = re.compile(rb"(100644|100755|120000|40000) ([^\0]*)\0(.{20})", re.DOTALL)


def unpack(store: Path, file: Path) -> None:
    with tempfile.TemporaryDirectory(dir=objects.create(store) / "objects") as folder, open(file, "rb") as pack:
        quarantine = objects.create(Path(folder))
        git(quarantine, "index-pack", "--stdin", feed=pack)
        _check(quarantine)
        for part in sorted((quarantine / "objects/pack").iterdir(), key=lambda part: part.suffix == ".idx"):
            part.replace(store / "objects/pack" / part.name)
    disk.sync(store / "objects/pack")


def _check(quarantine: Path) -> None:
    def require(condition: bool, problem: str) -> None:
        if not condition:
            raise RepriseError(f"The bundle's files are damaged or unsafe: {problem}.")

    listed = git(quarantine, "cat-file", "--batch-all-objects", "--batch-check").decode().splitlines()
    rows = [(id, kind, int(size)) for id, kind, size in map(str.split, listed)]
    require(
        all(kind in objects.KINDS and size <= disk.MAX_FILE_BYTES for _, kind, size in rows), "an unexpected object"
    )
    blobs, ids = {id: size for id, kind, size in rows if kind == "blob"}, [row[0] for row in rows if row[1] == "tree"]
    subtrees: dict[str, list[str]] = {}
    totals: dict[str, tuple[int, int]] = {}  # entries and bytes, once expanded
    for id, data in zip(ids, objects.contents(quarantine, ids), strict=True):
        entries = {os.fsdecode(name): (int(mode, 8), raw.hex()) for mode, name, raw in ENTRY.findall(data)}
        require(objects.encode_tree(entries) == data and all(map(disk.allowed, entries)), "a forbidden name")
        files = [inner for mode, inner in entries.values() if mode != objects.TREE]
        require(all(inner in blobs for inner in files), "a missing file")
        subtrees[id] = [inner for mode, inner in entries.values() if mode == objects.TREE]
        totals[id] = len(entries), sum(blobs[inner] for inner in files)
    for _ in range(MAX_DEPTH + 1):  # each round completes the trees that are one level higher
        for id in [id for id, inners in subtrees.items() if all(i in totals and i not in subtrees for i in inners)]:
            count, size = map(sum, zip(totals[id], *(totals[inner] for inner in subtrees.pop(id)), strict=True))
            require(count <= MAX_FILES and size <= MAX_BYTES, "a workspace over the size limit")
            totals[id] = count, size
    require(not subtrees, "a folder that is missing or too deep")
