"""The base class of configuration tables, and constrained types for their fields."""

import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta

type NonNegativeInt = Annotated[int, Meta(ge=0)]
type PositiveInt = Annotated[int, Meta(gt=0)]
type NonNegativeFloat = Annotated[float, Meta(ge=0)]
type PositiveFloat = Annotated[float, Meta(gt=0)]
type Fraction = Annotated[float, Meta(ge=0, le=1)]
type InputSize = Annotated[int, Meta(ge=32, le=2048, multiple_of=32)]
type ModelName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*\z")]
"""A name that is safe to use as a file name."""


class BaseConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable configuration table. `parse_config` creates one from untrusted values."""

    def to_dict(self) -> dict[str, Any]:
        """Return the table as JSON types, under the keys that recipes use."""
        return json.loads(msgspec.json.encode(self))


def parse_config[T: BaseConfig](config_type: type[T], table: dict[str, Any]) -> T:
    """Convert a table of recipe keys to a config, or raise `msgspec.ValidationError`."""
    return msgspec.convert(table, config_type, strict=False)
