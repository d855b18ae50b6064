"""Whether a workspace has changed where no checkpoint looks: in its repository, and in what git ignores."""

import contextlib
import hashlib
import os
import secrets
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files.checkpoints import Checkpoints
from reprise.kernel_bridge.files.scan import MAX_FILES


def digest(checkpoints: Checkpoints, checkpoint: str, workspace: Path, exclude: Path) -> str:
    """A digest of the names, modes, sizes and times of all that the checkpoint lacks.

    If that cannot be told, it equals no other.
    """
    try:
        captured = {f"{workspace}/{path}" for path in checkpoints.files(checkpoint)}
    except RepriseError:
        return secrets.token_hex(16)
    hasher = hashlib.blake2b(digest_size=16)
    count = 0
    for folder, folders, files in os.walk(workspace):
        folders[:] = sorted(name for name in folders if f"{folder}/{name}" != str(exclude))
        hasher.update(ascii(folders).encode())
        for path in sorted({f"{folder}/{name}" for name in files} - captured):
            with contextlib.suppress(OSError):  # deleted since it was listed
                seen = os.lstat(path)
                hasher.update(ascii((path, seen.st_mode, seen.st_size, seen.st_mtime_ns)).encode())
        count += len(files) + len(folders)
        if count > 2 * MAX_FILES:
            return secrets.token_hex(16)
    return hasher.hexdigest()
