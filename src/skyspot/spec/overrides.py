"""Settings as users change them: `KEY=VALUE` on the command line, or a TOML file."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from skyspot.errors import SkyspotError
from skyspot.files import user_path


def parse_overrides(pairs: Iterable[str] | None) -> dict[str, Any]:
    """Read `KEY=VALUE` pairs. A value is TOML, or else a bare word; a list may leave out its brackets."""
    overrides = {}
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise SkyspotError(f"--set {pair}: there is no value. Write KEY=VALUE, such as --set batch=16.")
        overrides[key.lower().replace("-", "_")] = _parse_value(text)
    return overrides


def _parse_value(text: str) -> Any:
    for toml in (text, f"[{text}]"):
        try:
            return tomllib.loads(f"value = {toml}")["value"] if text else None
        except tomllib.TOMLDecodeError:
            continue
    return text


def with_overrides[Value: BaseModel](value: Value, overrides: Mapping[str, Any]) -> Value:
    """A checked copy of `value` with the named fields changed."""
    fields = type(value).model_fields
    refuse_unknown(overrides, fields)
    overrides = {
        key: _as_list(new) if "tuple" in str(fields[key].annotation) else new for key, new in overrides.items()
    }
    try:
        return value.model_validate(value.model_dump() | dict(overrides))
    except ValidationError as error:
        fault = error.errors()[0]
        place = f"Setting {fault['loc'][0]} = {fault['input']!r}" if fault["loc"] else "Settings"
        raise SkyspotError(f"{place}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}.") from None


def _as_list(value: Any) -> Any:
    """A list that was typed as bare words, or as one number."""
    if isinstance(value, str):
        return [word.strip() for word in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def refuse_unknown(keys: Iterable[str], known: Iterable[str]) -> None:
    known = sorted(known)
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(key, known)
            remedy = f"Did you mean {' or '.join(near)}?" if near else f"The settings are: {', '.join(known)}."
            raise SkyspotError(f"There is no setting named {key!r}. {remedy}")


def read_toml(name: str | Path, built_in: Path, kind: str) -> dict[str, Any]:
    """Read a user's file, or the one of that name in the folder `built_in`."""
    known = {file.stem: file for file in sorted(built_in.glob("*.toml"))}
    path = known.get(str(name).lower(), user_path(name))
    if not path.is_file():
        raise SkyspotError(f"There is no {kind} named {name}. Give a TOML file, or one of: {', '.join(known)}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SkyspotError(f"{path}: {error}. A {kind} is a TOML file in UTF-8.") from error
