"""Format 3: a fitted estimator as JSON and arrays, in one zip file.

Loading runs no code.
"""

import dataclasses
import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from kdensity.estimator import format_2
from kdensity.estimator.conformal import Calibration
from kdensity.estimator.encodings import Levels, Scale
from kdensity.estimator.ensemble import Ensemble
from kdensity.estimator.members import Network
from kdensity.estimator.model import Fitted
from kdensity.estimator.network import Architecture
from kdensity.estimator.process import Kernel, Process
from kdensity.estimator.table import Column, Table
from kdensity.estimator.units import Units
from kdensity.experts import Experts
from kdensity.support.support import Support
from kdensity.tables.columns import Reader

FORMAT = 3
_RECORDS = {
    record.__name__: record
    for record in (
        Architecture, Calibration, Column, Ensemble, Experts, Fitted, Kernel, Levels,
        Network, Process, Reader, Scale, Support, Table, Units,
    )
}  # fmt: skip

State = dict[str, np.ndarray]  # "header" holds the JSON, which names the other arrays


def to_state(content: Any) -> State:
    """For numbers, text, arrays, containers and the records above."""
    arrays: State = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"array_{len(arrays)}"] = value
            return {"array": name}
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value)]
            fields = {name: getattr(value, name) for name in names}
            return {"record": type(value).__name__, "fields": encode(fields)}
        if isinstance(value, dict):
            return {"dict": {name: encode(each) for name, each in value.items()}}
        if isinstance(value, list | tuple):
            kind = "tuple" if isinstance(value, tuple) else "list"
            return {kind: list(map(encode, value))}
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps({"kdensity_format": FORMAT, "content": encode(content)})
    return {"header": np.frombuffer(header.encode(), np.uint8), **arrays}


def from_state(state: State) -> Any:
    """The inverse of `to_state`."""
    header = json.loads(state["header"].tobytes())
    is_format_2 = header["kdensity_format"] == 2
    if not is_format_2:
        require_format(header["kdensity_format"], FORMAT)

    def decode_record(name: str, fields: dict[str, Any]) -> Any:
        if not is_format_2:
            return _RECORDS[name](**fields)
        renamed = format_2.RENAMED
        fields = {renamed.get(field, field): value for field, value in fields.items()}
        record = _RECORDS[renamed.get(name, name)](**fields)
        return format_2.migrate(record) if isinstance(record, Fitted) else record

    def decode(value: Any) -> Any:
        match value:
            case {"record": name, "fields": fields}:
                return decode_record(name, decode(fields))
            case {"dict": items}:
                return {name: decode(each) for name, each in items.items()}
            case {"array": name}:
                return state[name]
            case {"tuple": items}:
                return tuple(map(decode, items))
            case dict():
                return list(map(decode, value["list"]))
        return value

    return decode(header["content"])


class FormatError(ValueError):
    """A saved estimator is of a format that this release does not know."""


def require_format(found: Any, wanted: int) -> None:
    """Refuse any other version."""
    if found != wanted:
        raise FormatError(
            f"This estimator was saved in format version {found}, and this kdensity "
            f"reads up to {FORMAT}. Upgrade kdensity."
        )


def write(path: str | os.PathLike[str], content: Any) -> None:
    """Replace the file only once the new one is whole."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            arrays: dict[str, Any] = to_state(content)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Any:
    """The content that `write` was given."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return from_state(dict(arrays))
        except FormatError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
        ) as error:
            raise ValueError(
                f"{path} is cut short, damaged, or not a file from "
                "MixtureDensityRegressor.save. Open a pickle with pickle.load, and a "
                ".keras file with keras.saving.load_model."
            ) from error
