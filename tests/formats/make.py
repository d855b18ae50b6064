"""Freezes the present stored format, at its first release: `PYTHONPATH=tests uv run python tests/formats/make.py`.

The sample is a log with one event of each kind, and never changes. record.py adds the release's real histories.
"""

import contextlib
import gzip
import tempfile
from pathlib import Path

from reprise.events.storage.log import FORMAT
from reprise.events.storage.writer import Writer
from support.samples import sample_records


def freeze(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "log.db")
        writer = Writer(path)
        with contextlib.closing(writer.log):
            writer.append(sample_records())
        (folder / "log.db.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    freeze(Path(__file__).parent / str(FORMAT))
