"""Every setting, once. This table gives the flags, the keys of the settings files, and what needs trust."""

import math
import operator
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from reprise.events.config import ENDPOINT_NAME, Config, Effort, Endpoint, unknown_endpoint
from reprise.events.errors import UsageError
from reprise.events.home import Home, write_private
from reprise.events.messages import Tuning
from reprise.events.text import read_text
from reprise.events.units import parse_duration

Values = dict[str, Any]
DEFAULT_MODEL = "claude-opus-5-6"


def number(kind: type[int] | type[float], least: float) -> Callable[[Any], Any]:
    def parse(raw: Any) -> Any:
        try:
            value = kind(str(raw).removeprefix("$"))
        except ValueError:
            value = math.nan
        if not least <= value < 1e15:
            raise UsageError(f"{raw!r} is not {'a whole number' if kind is int else 'a number'} of at least {least:g}")
        return value

    return parse


def choice(*options: str) -> Callable[[Any], str]:
    def parse(raw: Any) -> str:
        if str(raw).lower() not in options:
            raise UsageError(f"{raw!r} is not one of {', '.join(filter(None, options))}")
        return str(raw).lower()

    return parse


def switch(raw: Any) -> bool:
    return choice("true", "false")(raw) == "true"


def text(raw: Any) -> str:
    if not isinstance(raw, str):
        raise UsageError(f"{raw!r} is not text: put it in quotes")
    return raw.strip()


def texts(raw: Any) -> tuple[str, ...]:
    return tuple(map(text, raw if isinstance(raw, list | tuple) else [raw]))


def names(raw: Any) -> tuple[str, ...]:
    if not all(name.isidentifier() for name in texts(raw)):
        raise UsageError("give only the variable's name; its value comes from your environment")
    return texts(raw)


def patterns(raw: Any) -> tuple[str, ...]:
    for pattern in texts(raw):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"{pattern!r} is not a regular expression: {error}") from None
    return texts(raw)


def model(raw: Any) -> str:
    if text(raw).startswith("script:"):
        raise UsageError("only the session's own model can be a script")
    return text(raw)


def endpoint(name: str, raw: Any) -> Endpoint:
    if not re.fullmatch(ENDPOINT_NAME, name) or name == "script":
        raise UsageError(f"{name!r} cannot name an endpoint: use letters, digits and dashes")
    if not isinstance(raw, dict) or raw.keys() - set(Endpoint.__struct_fields__):
        raise UsageError(f"[endpoints.{name}] is a table that takes only url, key_env and api")
    found = msgspec.convert({"api": default_api(str(raw.get("url")))} | raw, Endpoint)
    if (found.url or name != "openai" or "api" not in raw) and not re.fullmatch(
        r"https?://[^\s/@?#]+(/[^\s?#]*)?", found.url
    ):
        raise UsageError(f"{name} needs a url such as http://localhost:8000/v1, with no password or query in it")
    names([found.key_env] if found.key_env else [])
    return found


def endpoints(raw: Any) -> dict[str, Endpoint]:
    if not isinstance(raw, dict):
        raise UsageError("write each endpoint as a table, [endpoints.NAME], in the settings file")
    return {name: endpoint(name, table) for name, table in raw.items()}


def default_api(url: str) -> str:
    return "responses" if re.match(r"https://([\w-]+\.)?api\.openai\.com(:443)?(/|$)", url.lower()) else "chat"


def names_endpoint(old: Any, new: Any) -> bool:
    return ":" in new


def raises(old: Any, new: Any) -> bool:
    return old is not None and new > old


def never(old: Any, new: Any) -> bool:
    return False


class Setting(NamedTuple):
    name: str
    target: str  # its place in a session's Config
    parse: Callable[[Any], Any]
    default: Any
    widens: Callable[[Any, Any], bool]  # whether a project may make this change only when trusted
    metavar: str | None  # of its flag; None if it has none
    help: str


COUNT, DOLLARS = number(int, 1), number(float, 0.0001)
TABLE = (
    Setting(
        "model",
        "model",
        text,
        DEFAULT_MODEL,
        names_endpoint,
        "M",
        "NAME, openai:NAME, ENDPOINT:NAME or script:FILE.py.",
    ),
    Setting("endpoints", "endpoints", endpoints, {}, operator.ne, None, "Model servers: url, key_env and api of each."),
    Setting("effort", "effort", choice(*get_args(Effort)), "", never, "E", "low, medium, high, xhigh or max."),
    Setting("max_cost", "limits.cost", DOLLARS, 20.0, raises, "USD", "Dollars for the whole agent tree."),
    Setting(
        "max_tokens",
        "limits.tokens",
        COUNT,
        None,
        lambda old, new: new > (old or 5_000_000),
        "N",
        "Input, cache writes and output, for the tree.",
    ),
    Setting("max_steps", "limits.steps", COUNT, None, raises, "N", "Model replies, for the tree."),
    Setting("max_time", "limits.time_s", parse_duration, None, raises, "T", "Working time."),
    Setting(
        "daily_cost", "limits.daily_cost", DOLLARS, None, operator.ne, "USD", "A new allowance for each later day."
    ),
    Setting("max_depth", "max_depth", number(int, 0), 2, raises, "N", "Levels of sub-agents."),
    Setting(
        "context_window",
        "context_window",
        number(int, 4000),
        0,
        never,
        "N",
        "Compact as if the window had this many tokens.",
    ),
    Setting(
        "cell_timeout",
        "cell_timeout_s",
        parse_duration,
        600.0,
        raises,
        "T",
        "For one cell, less its waits for sub-agents.",
    ),
    Setting("max_output_tokens", "max_output_tokens", number(int, 256), 32_000, raises, None, "For one reply."),
    Setting(
        "output_chars",
        "output_chars",
        number(int, 200),
        16_000,
        raises,
        None,
        "Of a cell's output, shown to the model.",
    ),
    Setting(
        "max_wait",
        "max_wait_s",
        parse_duration,
        600.0,
        raises,
        None,
        "How long a foreground run waits for the model service.",
    ),
    Setting("gate", "gates", texts, (), operator.ne, "CMD", "The agent is done only when this passes, in the sandbox."),
    Setting("gate_timeout", "gate_timeout_s", parse_duration, 3600.0, raises, None, "For one gate."),
    Setting("progress_guard", "progress_guard", switch, True, operator.gt, None, "Stop an agent that goes in circles."),
    Setting("allow_net", "rights.allow_net", switch, False, raises, "", "Let cells use the network."),
    Setting(
        "allow_host",
        "rights.allow_hosts",
        texts,
        (),
        operator.ne,
        "HOST",
        "Let cells reach this host, through a proxy.",
    ),
    Setting("with", "rights.packages", texts, (), operator.ne, "PACKAGE", "Give the kernel this Python package."),
    Setting("allow_gpu", "rights.allow_gpu", switch, False, raises, "", "Let cells use GPU devices."),
    Setting("allow_write", "rights.allow_write", texts, (), operator.ne, "PATH", "Let cells write here too."),
    Setting("allow_read", "rights.allow_read", texts, (), operator.ne, "PATH", "Let cells read here too."),
    Setting("env", "rights.env", names, (), operator.ne, "NAME", "Pass this environment variable to cells."),
    Setting("read_only", "rights.read_only", switch, False, operator.gt, "", "Keep cells from changing the workspace."),
    Setting(
        "sandbox",
        "rights.sandbox",
        choice("auto", "bubblewrap", "landlock", "seatbelt", "off"),
        "auto",
        operator.ne,
        "KIND",
        "auto, bubblewrap, landlock, seatbelt or off.",
    ),
    Setting("refine.every", "refine.every", number(int, 0), 50, never, None, "Steps between refinements; 0 for never."),
    Setting(
        "refine.approve",
        "refine.approve",
        choice("review", "user"),
        "review",
        operator.gt,
        None,
        "Who accepts changes to H: review or user.",
    ),
    Setting(
        "refine.forbid",
        "refine.forbid",
        patterns,
        (),
        never,
        None,
        "Regular expressions that no agent may write into H.",
    ),
    Setting(
        "refine.check", "refine.check", text, "", operator.ne, None, "A command whose score a change must not lower."
    ),
    Setting(
        "refine.model", "refine.model", model, "", names_endpoint, None, "The refiner's model, if not the session's."
    ),
    Setting(
        "refine.reviewer",
        "refine.reviewer",
        model,
        "",
        operator.ne,
        None,
        "The reviewer's model, if not the session's.",
    ),
    Setting(
        "store_gb",
        "",
        number(float, 0.001),
        20.0,
        operator.ne,
        None,
        "Past this size, old variables and checkpoints are dropped.",
    ),
    Setting(
        "idle_exit", "", parse_duration, 900.0, operator.ne, None, "How long idle kernels and an idle daemon stay."
    ),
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


def store(home: Home, name: str, raw: Any) -> None:
    """Set a key in the home's file, or with None remove it. Comments in the file stay."""
    import tomlkit

    try:
        document = table = tomlkit.parse(read_text(home.config) if home.config.exists() else "")
    except ValueError as error:
        raise UsageError(f"{home.config} is not valid TOML: {error}") from None
    *sections, leaf = name.split(".")
    for section in sections:
        table = table.setdefault(section, {})
    for key in [key for key in table if key.lower().replace("-", "_") == leaf]:
        del table[key]
    if raw is not None:
        value = parse({name: raw}, Path.cwd(), str)[name]
        table[leaf] = list(value) if isinstance(value, tuple) else value
    home.create()
    write_private(home.config, tomlkit.dumps(document).encode())


def merged(old: Any, new: Any) -> Any:
    """Lists and endpoints add up. Any other value replaces the one before."""
    if isinstance(new, dict):
        return old | new
    return tuple(dict.fromkeys(old + new)) if isinstance(new, tuple) else new


def configure(config: Config, values: Values) -> Config:
    for name, value in values.items():
        if target := SETTINGS[name].target:
            config = _put(config, target, value)
    if "model" in values:
        scripted = config.model.startswith("script:")
        config = replace(config, script=read_text(Path(config.model.removeprefix("script:"))) if scripted else "")
    return config


def connected(config: Config, environ: Mapping[str, str]) -> Config:
    """Settle which API `openai:` speaks, since that shapes logged requests, and check the endpoints that are named."""
    for name in (config.model, config.refine.model, config.refine.reviewer):
        if fault := unknown_endpoint(name, config.endpoints):
            raise UsageError(fault)
    if (url := environ.get("OPENAI_BASE_URL")) and default_api(url) == "chat":
        return replace(config, endpoints={"openai": Endpoint()} | config.endpoints)
    return config


def _put(owner: Any, target: str, value: Any) -> Any:
    name, _, rest = target.partition(".")
    old = getattr(owner, name)
    return replace(owner, **{name: _put(old, rest, value) if rest else merged(old, value)})
