"""Finding and reading AGENTS.md, CLAUDE.md and Agent Skills."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from reprise.events.errors import UsageError
from reprise.events.text import frontmatter

NAMES = ("agents.md", "claude.md")
SKILL_FOLDERS = (".agents/skills", ".claude/skills")
MAX_FILE_BYTES = 256_000
MAX_SKILLS = 500


def _named(folder: Path, *names: str) -> list[Path]:
    """In any of the spellings that people use, without listing a folder that may be huge."""
    spellings = (form for name in names for form in (f"{name[:-3].upper()}.md", name, name.capitalize(), name.upper()))
    return [path for spelling in spellings if (path := folder / spelling).is_file()]


def user_skill_folders(environ: Mapping[str, str], hidden: tuple[str, ...] = ()) -> list[Path]:
    folders = (Path(environ["HOME"], name) for name in SKILL_FOLDERS if "HOME" in environ)
    return [folder.resolve() for folder in folders if folder.is_dir() and str(folder.resolve()) not in hidden]


def skill_files(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        for skill in sorted(folder.iterdir())[:MAX_SKILLS] if folder.is_dir() else ():
            yield from _named(skill, "skill.md")[:1]


def user_skill_places(environ: Mapping[str, str], hidden: tuple[str, ...]) -> list[Path]:
    """What cells must be able to read. A skill, or its file, is often a link into the user's dotfiles."""
    folders = user_skill_folders(environ, hidden)
    linked = (path for file in skill_files(folders) for path in (file.parent, file) if path.is_symlink())
    return [*folders, *(path.resolve() for path in linked)]


def project_files(workspace: Path, cwd: Path) -> list[Path]:
    """From the root down. A link that leaves the workspace could show the model any file of the user's."""
    folders = [folder for folder in (*reversed(cwd.parents), cwd) if folder.is_relative_to(workspace)] or [workspace]
    found = [path for folder in folders for path in _named(folder, *NAMES)]
    found += skill_files([folder / name for folder in reversed(folders) for name in SKILL_FOLDERS])
    return [path for path in found if path.resolve().is_relative_to(workspace)]


def changed_at(path: Path) -> float:
    return max(path.lstat().st_ctime, path.stat().st_ctime, path.parent.lstat().st_ctime * path.parent.is_symlink())


def is_skill(path: Path) -> bool:
    return path.name.lower() == "skill.md"


def skill_line(path: Path, text: str) -> tuple[str, str]:
    """Its name, and what the model is told up front."""
    fields, _ = frontmatter.split(text)
    name, description = fields.get("name") or path.parent.name, fields.get("description")
    if not isinstance(description, str) or not description.strip() or not isinstance(name, str):
        raise UsageError("it needs a YAML header with a name and a description")
    return name, f"- {name[:64]}: {' '.join(description.split())[:1024]} ({path.resolve()})"
