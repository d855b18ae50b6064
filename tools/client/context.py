"""Taking a file, a folder, piped input or a Python value into a tree's store, as the kernel's `context`."""

import io
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from reprise.events.config import Context
from reprise.events.errors import UsageError
from reprise.events.storage.store import Store
from reprise.events.text import encodable, read_text
from reprise.events.text.preview import HEAD_CHARS, MAX_CONTEXT_BYTES, describe, describe_text


def _check_size(name: object, size: int) -> None:
    if size > MAX_CONTEXT_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_CONTEXT_BYTES >> 30} GB for a context: pass a part of it")


def from_stream(name: object, stream: BinaryIO, store: Store) -> Context:
    head, chars, breaks, unended = "", 0, 0, False

    def chunks() -> Iterator[bytes]:
        nonlocal head, chars, breaks, unended
        reader, size = io.TextIOWrapper(stream, "utf-8-sig", newline=""), 0
        while chunk := reader.read(1 << 20):
            chunk = (chunk + reader.read(chunk.endswith("\r"))).replace("\r\n", "\n")
            head, chars, breaks = head or chunk[:HEAD_CHARS], chars + len(chunk), breaks + chunk.count("\n")
            unended = not chunk.endswith("\n")
            _check_size(name, size := size + len(data := chunk.encode()))
            yield data

    try:
        digest = store.put(chunks())
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text: convert it, or leave it for the agent to open") from None
    return Context(digest, "text", describe_text(head, chars, breaks + unended))


def from_path(path: Path, store: Store) -> Context:
    try:
        if path.is_dir():
            return _from_folder(path, store)
        _check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            return from_stream(path, file, store)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None


def from_value(value: object, store: Store) -> Context | None:
    if value is None:
        return None
    if isinstance(value, os.PathLike):
        return from_path(Path(value), store)
    if isinstance(value, str):
        return from_stream("context", io.BytesIO(encodable(value).encode()), store)
    try:
        data = json.dumps(value, allow_nan=False).encode()  # unlike msgspec, it refuses NaN and bytes
    except (TypeError, ValueError) as error:
        raise UsageError(f"context must be a str, a Path or JSON data: {error}") from None
    return Context(store.put([data]), "json", describe(json.loads(data)))


def _from_folder(folder: Path, store: Store) -> Context:
    paths = [path for path in _listing(folder) if path.is_file() and path.resolve().is_relative_to(folder.resolve())]
    _check_size(folder, sum(path.stat().st_size for path in paths))
    files, skipped = {}, []
    for path in sorted(paths):
        name = encodable(path.relative_to(folder).as_posix())
        try:
            files[name] = read_text(path)
        except UsageError:
            skipped.append(name)
    if not files:
        raise UsageError(f"{folder} holds no UTF-8 text file")
    left_out = f"Left out as not UTF-8 text: {len(skipped):,} files, such as {skipped[:3]}. " if skipped else ""
    return Context(store.put([msgspec.json.encode(files)]), "json", left_out + describe(files))


def _listing(folder: Path) -> list[Path]:
    """In a repository, what git does not ignore. A folder that is itself ignored was still asked for."""
    if any((parent / ".git").exists() for parent in (folder.resolve(), *folder.resolve().parents)):
        command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        if listed := subprocess.run(command, cwd=folder, capture_output=True).stdout:
            paths = [folder / os.fsdecode(name) for name in listed.split(b"\0") if name]
            return [file for path in paths for file in (_listing(path) if (path / ".git").exists() else [path])]
    return [path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts]
