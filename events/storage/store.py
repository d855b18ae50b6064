"""A content-addressed folder for values too large for the log: contexts, whole outputs, variables."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path


class Store:
    """Each agent tree has one, which its kernels may read. Files are named by their SHA-256."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        if len(digest) != 64 or digest.strip("0123456789abcdef"):
            raise ValueError(f"not a digest: {digest[:80]!r}")
        return self.folder / digest

    def put(self, chunks: Iterable[bytes]) -> str:
        """Store the bytes durably and return their digest. Blocks, so the daemon calls it in a thread."""
        import tempfile  # every command imports this module, and few store anything

        self.folder.mkdir(parents=True, exist_ok=True)
        hasher = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".") as staging:
            with open(Path(staging, "value"), "wb") as file:
                for chunk in chunks:
                    hasher.update(chunk)
                    file.write(chunk)
                path = self.path(hasher.hexdigest())
                if path.exists():
                    return path.name
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
        self._sync()
        return path.name

    def _sync(self) -> None:
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
