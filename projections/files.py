"""A tree's checkpoints of its workspace."""

from collections.abc import Iterable
from urllib.parse import quote_from_bytes, unquote_to_bytes

from msgspec.structs import replace

from reprise.events.kernel import FilesSaved
from reprise.events.record import Record
from reprise.events.text import encodable


def path_key(path: str) -> str:
    """A path as the log can hold it, even if it is not valid Unicode."""
    return path if encodable(path) == path else "/" + quote_from_bytes(path.encode(errors="surrogateescape"))


def path_of(key: str) -> str:
    return unquote_to_bytes(key[1:]).decode(errors="surrogateescape") if key.startswith("/") else key


class Files:
    def __init__(self, records: Iterable[Record] = (), at: int | None = None) -> None:
        """With `at`, as of that event. A checkpoint is logged a little after the moment that it shows."""
        self.checkpoint = self.head = self.error = ""
        self.refs: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        self.private: tuple[str, ...] = ()
        self.time = 0.0  # when `tree` was logged
        self.later: list[FilesSaved] = []
        for record in records:
            if isinstance(saved := record.event, FilesSaved):
                if at is None or not self.checkpoint or (saved.moment <= at and not self.later):
                    self.apply(record)
                elif saved.checkpoint:
                    self.later.append(saved)

    def apply(self, record: Record) -> None:
        saved = record.event
        assert isinstance(saved, FilesSaved)
        self.error = saved.error
        if saved.checkpoint:
            self.checkpoint, self.head, self.time = saved.checkpoint, saved.head, record.time
            self.refs = self.refs if saved.refs is None else saved.refs
            self.skipped = self.skipped if saved.skipped is None else saved.skipped
            self.private = self.private if saved.private is None else saved.private

    def news(self, saved: FilesSaved, foreign: dict[str, float]) -> FilesSaved | None:
        """The event to log for a checkpoint, with only what has changed, or None if nothing has."""
        if saved.error:
            return None if saved.error == self.error else saved
        refs = {encodable(name): id for name, id in (saved.refs or {}).items()}
        skipped = {path_key(path): why for path, why in (saved.skipped or {}).items()}
        private = tuple(map(path_key, saved.private or ()))
        news = replace(
            saved,
            head=encodable(saved.head),
            foreign={path_key(path): at for path, at in foreign.items()},
            refs=None if refs == self.refs else refs,
            skipped=None if skipped == self.skipped else skipped,
            private=None if private == self.private else private,
        )
        now = news.checkpoint, news.head, "", news.refs, news.skipped, news.private
        return None if now == (self.checkpoint, self.head, self.error, None, None, None) else news
