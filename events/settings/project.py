"""Which workspace and project a folder belongs to, and the settings that count there."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from reprise.events import settings
from reprise.events.errors import UsageError
from reprise.events.home import STREAM, Home, ProjectTrusted
from reprise.events.settings import Values
from reprise.events.storage import queries
from reprise.events.storage.log import Log
from reprise.events.text import read_text


@dataclass(frozen=True)
class Project:
    id: str
    workspace: Path

    @classmethod
    def at(cls, folder: Path, log: Log) -> "Project":
        folder = folder.resolve()
        refused = (Path.home().resolve(), Path("/"))
        # A home that is itself a repository, for dotfiles, does not make every folder below it part of one workspace.
        roots = (path for path in (folder, *folder.parents) if (path / ".git").exists() and path not in refused)
        workspace = next(roots, folder)
        if workspace in refused or refused[0].is_relative_to(workspace):
            raise UsageError(f"{workspace} is too wide to be a workspace: change to a project's folder first")
        main = str(_main_checkout(workspace))
        known = queries.project_of(log, main)
        return cls(known or hashlib.sha256(main.encode(errors="replace")).hexdigest()[:12], workspace)

    @property
    def config(self) -> Path:
        return self.workspace / ".reprise" / "config.toml"

    @property
    def mcp(self) -> Path:
        return self.workspace / ".mcp.json"

    def trust(self, content: str) -> ProjectTrusted:
        return ProjectTrusted(self.id, hashlib.sha256(content.encode()).hexdigest())

    def trusts(self, content: str, log: Log) -> bool:
        return self.trust(content) in (record.event for record in log.stream(STREAM, types=[ProjectTrusted]))

    def settings(self, home: Home, log: Log) -> tuple[Values, Values]:
        """The settings that count here, and those of the project's file that wait for `reprise trust`."""
        values = settings.home_settings(home)
        if not self.config.exists():
            return values, {}
        content = read_text(self.config)
        own = settings.from_toml(content, self.config, self.workspace)
        if stray := sorted(own.keys() & settings.DAEMON_DEFAULTS.keys()):
            raise UsageError(f"{self.config}: {stray[0]} holds for all projects, so move it to {home.config}")
        held = {name: value for name, value in own.items() if settings.SETTINGS[name].widens(values[name], value)}
        held = {} if self.trusts(content, log) else held
        return settings.layered(values, {name: value for name, value in own.items() if name not in held}), held


def settings_here(home: Home, log: Log) -> tuple[Values, Values]:
    """As `Project.settings`, for the working folder, which may be too wide to be in a project."""
    try:
        project = Project.at(Path.cwd(), log)
    except UsageError:
        return settings.home_settings(home), {}
    return project.settings(home, log)


def _main_checkout(workspace: Path) -> Path:
    """A linked worktree's `.git` is a file that points into the repository that it shares."""
    link = workspace / ".git"
    if link.is_file():
        own = workspace / link.read_text(errors="replace").removeprefix("gitdir:").strip()
        if (own / "commondir").is_file():
            common = (own / (own / "commondir").read_text().strip()).resolve()
            return common.parent if common.name == ".git" else common
    return workspace
