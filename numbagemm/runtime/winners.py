"""The file in which `numbagemm tune` keeps its winners. Unlike the cache it is the user's data, and outlasts upgrades.

A change to what an entry means needs a new FORMAT, and a migration in `read`.
"""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..core.chip import Chip, Tuned, Winner, Workload
from ..core.notices import warn_once

FORMAT = 1
VARIABLE = "NUMBAGEMM_TUNING_FILE"


def path() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(os.environ.get(VARIABLE) or Path(data, "numbagemm", "tuning.json")).absolute()


def recalled(chip: Chip) -> Chip:
    try:
        entries = read()
    except ValueError as error:
        warn_once(f"stored tuning is ignored, as {error}")
        return chip
    winners = {workload: _winner(entry) for (gpu, workload), entry in entries.items() if gpu == chip.name}
    return chip._replace(tuned=Tuned(str(path()), winners)) if winners else chip


def read() -> dict[tuple[str, Workload], Any]:
    """The file's raw entries, by GPU and workload. Raises ValueError if the file exists and cannot be used."""
    file, elsewhere = path(), f"or set {VARIABLE} to another file"
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] <= FORMAT:
            return {_key(entry): entry for entry in stored["entries"] if _winner(entry)}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ValueError(f"{file} cannot be read ({error.strerror}); make it a readable file, {elsewhere}") from None
    except (ValueError, TypeError, KeyError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{file} is damaged ({fault}); mend it, delete it, {elsewhere}") from None
    raise ValueError(f"{file} is in format {stored['format']}, of a later numbagemm; upgrade, {elsewhere}")


def record(chip: Chip, workload: Workload, winner: Winner, seconds: float, untuned_seconds: float) -> None:
    entry = {"gpu": chip.name, **workload._asdict(), "kernel": winner.kernel, "config": winner.config}
    entry |= {"microseconds": round(seconds * 1e6, 2), "untuned_microseconds": round(untuned_seconds * 1e6, 2)}
    file = path().resolve()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock"):  # or another process could add entries between the read and the write
            lines = ",\n".join(f"  {json.dumps(each)}" for each in (read() | {(chip.name, workload): entry}).values())
            _replace(file, f'{{"format": {FORMAT}, "entries": [\n{lines}\n]}}\n')
    except OSError as error:
        raise OSError(f"cannot write {path()} ({error.strerror}); set {VARIABLE} to a file that can be") from None


def _replace(file: Path, text: str) -> None:
    """Replace a file atomically, so that a reader, or a crash, meets all of the old text or all of the new."""
    draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8") as opened:
            print(text, end="", file=opened, flush=True)
            os.fsync(opened.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _key(entry: Any) -> tuple[str, Workload]:
    return _plain(entry["gpu"]), Workload(*(_plain(entry[name]) for name in Workload._fields))


def _winner(entry: Any) -> Winner:
    form, fields = entry["config"]
    return Winner(_plain(entry["kernel"]), (form, {name: _plain(value) for name, value in dict(fields).items()}))


def _plain(value: Any) -> Any:
    """A JSON value with its lists as tuples.

    A float is refused, as it could pass a Config's checks and fail to compile.
    """
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if not isinstance(value, int | str):
        raise TypeError(f"{value!r} is neither an integer nor a name")
    return value
