"""H as a folder of Markdown and Python files, for a team to review in git and for a check to run against."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from reprise.events.errors import UsageError
from reprise.events.harness import Edit, Kind
from reprise.events.text import encodable, frontmatter, read_text

FOLDERS: dict[Kind, str] = {"prompt": "prompts", "agent": "agents", "skill": "skills", "memory": "memory"}
MARKER = ".reprise-harness"
_OURS = {"description", "pinned"}
_COMMENTED = re.compile(r"\A\s*# ---[ \t]*\n(?:#.*\n)*?# ---[ \t]*\n")


def _suffix(kind: Kind) -> str:
    return ".py" if kind == "skill" else ".md"


def _files(folder: Path, kind: Kind) -> list[Path]:
    below = [path for path in folder.iterdir() if path.name.lower() == FOLDERS[kind] and path.is_dir()]
    files = (path for parent in below for path in parent.iterdir() if not path.name.startswith("."))
    return sorted(path for path in files if path.suffix.lower() == _suffix(kind))


def render(entry: Edit) -> str:
    content = entry.content or ""
    content += "" if entry.kind == "skill" and content.endswith("\n") else "\n"  # Markdown loses it again in `parse`
    fields = [f"description: {json.dumps(entry.description, ensure_ascii=False)}"] * bool(entry.description)
    fields += ["pinned: true"] * entry.pinned
    if not fields and not content.lstrip().startswith(("---", "# ---")):
        return content
    return "".join(f"{'# ' * (entry.kind == 'skill')}{line}\n" for line in ("---", *fields, "---")) + content


def parse(kind: Kind, name: str, text: str) -> Edit:
    if kind != "skill":
        fields, content = frontmatter.split(text)
        content = content if fields.keys() <= _OURS else text  # any other header belongs to the content
        content = content.lstrip("\n").removesuffix("\n")
    elif header := _COMMENTED.match(text):
        fields, content = frontmatter.split(re.sub(r"(?m)^# ?", "", header[0]))[0], text[header.end() :]
    else:
        fields, content = {}, text
    description, pinned = fields.get("description") or "", fields.get("pinned", False)
    if not isinstance(pinned, bool) or isinstance(description, list | dict):
        raise UsageError("in its header, `description` must be text and `pinned` true or false")
    return Edit(kind, name, content, encodable(str(description)), pinned)


def write_folder(folder: Path, entries: Iterable[Edit], stored: Callable[[Edit], bool] = lambda edit: False) -> None:
    """An earlier export is replaced, as long as H has, or once had, all that its files say."""
    if folder.exists() and any(folder.iterdir()) and not (folder / MARKER).exists():
        raise UsageError(f"{folder} is not empty and is not an earlier export: choose another folder")
    if (folder / MARKER).exists() and (
        unsaved := next((edit for edit in read_folder(folder) if not stored(edit)), None)
    ):
        raise UsageError(
            f"{folder} has a {unsaved.kind} {unsaved.name!r} that was never in H: import it or delete it first"
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    for kind in FOLDERS:
        for stale in _files(folder, kind):
            stale.unlink()
    for entry in entries:
        (folder / FOLDERS[entry.kind]).mkdir(exist_ok=True)
        (folder / FOLDERS[entry.kind] / f"{entry.name}{_suffix(entry.kind)}").write_text(render(entry), "utf-8")


def read_folder(folder: Path) -> list[Edit]:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    entries = []
    for kind in FOLDERS:
        for path in _files(folder, kind):
            text = read_text(path)
            try:
                entries.append(parse(kind, path.stem, text))
            except UsageError as error:
                raise UsageError(f"{path}: {error}") from None
    if not entries and not (folder / MARKER).exists():
        raise UsageError(f"{folder} holds no harness: it should have {', '.join(FOLDERS.values())} folders")
    return entries
