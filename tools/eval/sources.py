"""Where the rows of a task file come from: JSON Lines, a JSON array, Parquet, or the Hugging Face hub."""

import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import msgspec

from reprise.events.errors import RepriseError, UsageError
from reprise.events.text import read_text

HUB = "hf://"
Rows = Iterator[tuple[int, dict[str, Any]]]  # each with its number, from 1


def from_extra(module: str, extra: str, where: str = "") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"{error.name} is missing: install 'reprise-agent[{extra}]'{where}") from None


def read_rows(source: str) -> Rows:
    try:
        yield from (_hub if source.startswith(HUB) else _parquet if source.endswith(".parquet") else _json)(source)
    except RepriseError:
        raise
    except Exception as error:  # the hub's libraries have no common class of errors
        raise UsageError(f"cannot read {source}: {' '.join(str(error).split()) or repr(error)}") from None


def hub_caches() -> list[Path]:
    """Where the hub's libraries keep data sets. Cells may read the folders around them, for the models."""
    downloads = Path(from_extra("huggingface_hub.constants", "hub").HF_HUB_CACHE).glob("datasets--*")
    return [*downloads, Path(from_extra("datasets.config", "hub").HF_DATASETS_CACHE)]


def _json(path: str) -> Rows:
    with open(path, "rb") as file:
        if re.match(rb"\s*\[\s*[{\]]", file.peek(4096)):
            yield from enumerate(msgspec.json.decode(file.read(), type=list[dict[str, Any]]), 1)
            return
    for number, line in enumerate(read_text(Path(path)).split("\n"), 1):
        try:
            if line.strip():
                yield number, msgspec.json.decode(line, type=dict)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{path}, line {number}: {error}") from None


def _parquet(path: str) -> Rows:
    with from_extra("pyarrow.parquet", "hub").ParquetFile(path) as file:
        batches = file.iter_batches(batch_size=8)  # one row may hold millions of tokens
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def _hub(address: str) -> Rows:
    """hf://OWNER/NAME?split=S&config=C&COLUMN=VALUE. A column that is named twice may have either value."""
    name, _, query = address.removeprefix(HUB).partition("?")
    wanted = parse_qs(query, keep_blank_values=True)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise UsageError(f"{address} is not a hub address: write {HUB}OWNER/NAME?split=SPLIT")
    config, split = wanted.pop("config", [None])[-1], wanted.pop("split", ["test"])[-1]
    for number, row in enumerate(from_extra("datasets", "hub").load_dataset(name, config, split=split), 1):
        if unknown := wanted.keys() - row.keys():
            raise UsageError(f"{name} has no column {min(unknown)!r}; it has {', '.join(row)}")
        if all(str(row[column]) in values for column, values in wanted.items()):
            yield number, row
