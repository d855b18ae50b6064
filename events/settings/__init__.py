"""Every setting, once. This table gives the flags, the keys of the settings files, and what needs trust."""

import os
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter, gt, ne
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from reprise.events.commands import Changes, ProjectSettings
from reprise.events.config import Config, Effort, Endpoint, Limits, Schema, unknown_endpoint
from reprise.events.errors import UsageError
from reprise.events.home import Home
from reprise.events.messages.control import Tuning
from reprise.events.settings import parsers
from reprise.events.settings.parsers import choice, model, names, number, patterns, switch, text, texts
from reprise.events.text import read_text
from reprise.events.text.units import parse_duration as duration
from reprise.events.values import Rights

Values = dict[str, Any]
DEFAULT_MODEL = "claude-opus-5-6"
DEFAULT_CONFIG = Config(DEFAULT_MODEL, Rights(""), "", Limits(cost=20.0))
DAEMON_DEFAULTS = {"store_gb": Tuning().store_bytes / 2**30, "idle_exit": Tuning().idle_s}  # no part of any session


def names_endpoint(old: Any, new: Any) -> bool:
    return ":" in new


def raises(old: Any, new: Any) -> bool:
    return old is not None and new > old


def raises_tokens(old: Any, new: Any) -> bool:
    return raises(old or 5_000_000, new)  # what a model without a price gets by default


def never(old: Any, new: Any) -> bool:
    return False


class Setting(NamedTuple):
    name: str
    metavar: str | None  # of its flag; "" for a switch, None if it has no flag
    parse: Callable[[Any], Any]
    widens: Callable[[Any, Any], bool]  # whether a project may make this change only when trusted
    help: str
    place: str = ""  # in a session's Config, if that is not its name

    @property
    def default(self) -> Any:
        return DAEMON_DEFAULTS.get(self.name) or attrgetter(self.place or self.name)(DEFAULT_CONFIG)


COUNT, WHOLE, USD = number(int, 1), number(int, 0), number(float, 0.0001)
SANDBOX = choice("auto", "bubblewrap", "landlock", "seatbelt", "off")
TABLE = (
    Setting("model", "M", text, names_endpoint, "NAME, openai:NAME, ENDPOINT:NAME or script:FILE.py."),
    Setting("endpoints", None, parsers.endpoints, ne, "Model servers: url, key_env and api of each."),
    Setting("effort", "E", choice(*get_args(Effort)), never, "low, medium, high, xhigh or max."),
    Setting("max_cost", "USD", USD, raises, "Dollars for the whole agent tree.", "limits.cost"),
    Setting("max_tokens", "N", COUNT, raises_tokens, "Input, cache writes and output, for the tree.", "limits.tokens"),
    Setting("max_steps", "N", COUNT, raises, "Model replies, for the tree.", "limits.steps"),
    Setting("max_time", "T", duration, raises, "Working time.", "limits.time_s"),
    Setting("daily_cost", "USD", USD, ne, "A new allowance for each later day.", "limits.daily_cost"),
    Setting("max_depth", "N", WHOLE, raises, "Levels of sub-agents."),
    Setting("context_window", "N", number(int, 4000), never, "Compact as if the window had this many tokens."),
    Setting("cell_timeout", "T", duration, raises, "For one cell, less its waits for sub-agents.", "cell_timeout_s"),
    Setting("max_output_tokens", None, number(int, 256), raises, "For one reply."),
    Setting("output_chars", None, number(int, 200), raises, "Of a cell's output, shown to the model."),
    Setting("max_wait", None, duration, raises, "How long a foreground run waits for the model service.", "max_wait_s"),
    Setting("gate", "CMD", texts, ne, "The agent is done only when this passes, in the sandbox.", "gates"),
    Setting("gate_timeout", None, duration, raises, "For one gate.", "gate_timeout_s"),
    Setting("progress_guard", None, switch, gt, "Stop an agent that goes in circles."),
    Setting("allow_net", "", switch, raises, "Let cells use the network.", "rights.allow_net"),
    Setting("allow_host", "HOST", texts, ne, "Let cells reach this host, through a proxy.", "rights.allow_hosts"),
    Setting("with", "PACKAGE", texts, ne, "Give the kernel this Python package.", "rights.packages"),
    Setting("allow_gpu", "", switch, raises, "Let cells use GPU devices.", "rights.allow_gpu"),
    Setting("allow_write", "PATH", texts, ne, "Let cells write here too.", "rights.allow_write"),
    Setting("allow_read", "PATH", texts, ne, "Let cells read here too.", "rights.allow_read"),
    Setting("env", "NAME", names, ne, "Pass this environment variable to cells.", "rights.env"),
    Setting("read_only", "", switch, gt, "Keep cells from changing the workspace.", "rights.read_only"),
    Setting("sandbox", "KIND", SANDBOX, ne, "auto, bubblewrap, landlock, seatbelt or off.", "rights.sandbox"),
    Setting("refine.every", None, WHOLE, never, "Steps between refinements; 0 for never."),
    Setting("refine.approve", None, choice("review", "user"), gt, "Who accepts changes to H: review or user."),
    Setting("refine.forbid", None, patterns, never, "Regular expressions that no agent may write into H."),
    Setting("refine.check", None, text, ne, "A command whose score a change must not lower."),
    Setting("refine.model", None, model, names_endpoint, "The refiner's model, if not the session's."),
    Setting("refine.reviewer", None, model, ne, "The reviewer's model, if not the session's."),
    Setting("store_gb", None, number(float, 0.001), ne, "Past this size, old variables and checkpoints are dropped."),
    Setting("idle_exit", None, duration, ne, "How long idle kernels and an idle daemon stay."),
)
SETTINGS = {setting.name: setting for setting in TABLE}
DEFAULTS = {setting.name: setting.default for setting in TABLE}


def known(key: str, label: str) -> str:
    if (name := key.lower().replace("-", "_")) in SETTINGS:
        return name
    import difflib

    raise UsageError(
        f"{label}: there is no such setting. Did you mean {difflib.get_close_matches(name, SETTINGS, 1, 0)[0]}?"
    )


def parse(raw: Values, folder: Path, label: Callable[[str], str]) -> Values:
    """Check the values from one source. Relative paths in them start at `folder`."""
    values: Values = {}
    for key, value in _flat(raw).items():
        name = known(key, label(key))
        try:
            value = SETTINGS[name].parse(value)
            if SETTINGS[name].metavar == "PATH":
                value = tuple(str((folder / os.path.expanduser(path)).resolve()) for path in value)
            elif name == "model" and value.startswith("script:"):
                value = f"script:{(folder / os.path.expanduser(value[7:])).resolve()}"
            elif name == "model" and not value:
                raise UsageError("it is empty")
        except (UsageError, ValueError) as error:
            raise UsageError(f"{label(key)}: {error}") from None
        values[name] = value
    return values


def _flat(raw: Values, prefix: str = "") -> Values:
    flat: Values = {}
    for key, value in raw.items():
        nested = isinstance(value, dict) and key.lower() != "endpoints"
        flat |= _flat(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def from_toml(content: str, path: Path, folder: Path) -> Values:
    import tomllib

    try:
        return parse(tomllib.loads(content), folder, lambda key: f"{path}: {key}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def home_settings(home: Home) -> Values:
    return DEFAULTS | (from_toml(read_text(home.config), home.config, home.folder) if home.config.exists() else {})


def tuning(home: Home) -> Tuning:
    values = home_settings(home)
    return Tuning(values["idle_exit"], int(values["store_gb"] * 2**30))


def merged(old: Any, new: Any) -> Any:
    """Lists and endpoints add up. Any other value replaces the one before."""
    if isinstance(new, dict):
        return old | new
    return tuple(dict.fromkeys(old + new)) if isinstance(new, tuple) else new


def layered(below: Values, above: Values) -> Values:
    return below | {name: merged(below[name], new) if name in below else new for name, new in above.items()}


def changes_of(values: Values, schema: Schema | None = None, detached: bool | None = None) -> Changes:
    """Settings as a command carries them. A scripted model is read here, once."""
    model = values.get("model", "")
    script = ""
    if model.startswith("script:"):
        script = read_text(Path(model.removeprefix("script:")))
    return Changes(values, script, schema, detached)


def configure(config: Config, values: Values) -> Config:
    """The config with these settings, which a session does not keep when those of its project change."""
    return _with_settings(config, changes_of(values))


def changed(config: Config, changes: Changes) -> Config:
    """The config with the changes that the user has made for this session."""
    config = keeping(_with_settings(config, changes), changes.settings)
    if changes.schema:
        config = replace(config, schema=changes.schema)
    if changes.detached is not None:
        config = replace(config, detached=changes.detached)
    return config


def keeping(config: Config, names: Iterable[str]) -> Config:
    """Note which settings of the refiner are the session's own. The others follow its project."""
    own = [name.removeprefix("refine.") for name in names if name.startswith("refine.")]
    given = tuple(dict.fromkeys([*config.refine.given, *own]))
    return replace(config, refine=replace(config.refine, given=given))


def with_present_rules(config: Config, project: ProjectSettings) -> Config:
    """The config with the project's settings of today for the refiner, and the endpoints that those may name."""
    refine = replace(project.refine, given=config.refine.given)
    for name in refine.given:
        refine = _put(refine, name, getattr(config.refine, name))
    # Which API `openai:` speaks shapes the requests, so that does not change under a session that is at work.
    added = {name: endpoint for name, endpoint in project.endpoints.items() if name != "openai"}
    return replace(config, refine=refine, endpoints=added | config.endpoints)


def check_models(config: Config) -> None:
    for name in (config.model, config.refine.model, config.refine.reviewer):
        if fault := unknown_endpoint(name, config.endpoints):
            raise UsageError(fault)


def with_openai_api(config: Config, environ: Mapping[str, str]) -> Config:
    """Settle which API `openai:` speaks, since that shapes logged requests."""
    url = environ.get("OPENAI_BASE_URL")
    if url and parsers.default_api(url) == "chat":
        return replace(config, endpoints={"openai": Endpoint()} | config.endpoints)
    return config


def connected(config: Config, environ: Mapping[str, str]) -> Config:
    """The config as a new session gets it, once the endpoints that it names are known to exist."""
    check_models(config)
    return with_openai_api(config, environ)


def _with_settings(config: Config, changes: Changes) -> Config:
    for name, value in changes.settings.items():
        if name not in SETTINGS:
            raise UsageError(f"there is no setting {name!r}")
        if name not in DAEMON_DEFAULTS:
            config = _put(config, SETTINGS[name].place or name, value)
    if "model" in changes.settings:
        config = replace(config, script=changes.script)
    return config


def _put(owner: Any, place: str, value: Any) -> Any:
    """A struct with the value merged into the field at that dotted path."""
    name, _, rest = place.partition(".")
    old = getattr(owner, name)
    if rest:
        return replace(owner, **{name: _put(old, rest, value)})
    # On its way to the daemon, a tuple has become a list and a struct a dict.
    typed = msgspec.convert(msgspec.to_builtins(value), type(owner).__annotations__[name])
    return replace(owner, **{name: merged(old, typed)})
