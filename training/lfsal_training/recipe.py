"""Loading of recipes: TOML files that configure a training run."""

import functools
import json
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import ValidationError, inspect

from lfsal.errors import LfsalError, summarize_error
from lfsal_training.config.base import parse_config
from lfsal_training.config.schema import Recipe

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
_LENGTH_KEYS = {"epochs", "steps"}

type Table = dict[str, Any]


class RecipeError(LfsalError):
    """A recipe is unreadable or invalid."""


def load_recipe(recipe: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Load and validate a recipe.

    Args:
        recipe: The name of a built-in recipe, the path of a TOML file, or the path of a run's
            `run.json`, which gives the recipe that the run started with.
        overrides: Changes of the form `KEY=VALUE`, such as `train.epochs=5`.

    Returns:
        The recipe, merged with those that it extends and with `overrides`.

    Raises:
        RecipeError: If a file is unreadable, a key is unknown or a value is invalid.
    """
    table = _read_table(str(recipe), Path(), ())
    for override in overrides:
        table = _merge_recipes(table, _parse_override(override))
    for key in _list_keys(table):
        if key not in _get_key_types():
            raise RecipeError(f"recipe {recipe}: unknown key {key}")
    try:
        return parse_config(Recipe, table)
    except ValidationError as error:
        raise RecipeError(f"recipe {recipe}: {error}") from error


def _read_table(recipe: str, base_directory: Path, visited_paths: tuple[Path, ...]) -> Table:
    """Read a recipe file and merge it over the recipe that it extends."""
    built_in_paths = {path.stem: path for path in sorted(RECIPE_DIRECTORY.rglob("*.toml"))}
    path = built_in_paths.get(recipe, base_directory / recipe).resolve()
    if not path.is_file():
        names = ", ".join(sorted(built_in_paths))
        raise RecipeError(f"{recipe}: not a file, and not a built-in recipe ({names})")
    if path in visited_paths:
        raise RecipeError(f"recipe {recipe} extends itself")
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix == ".json":
            return _extract_recipe(json.loads(text))
        table = tomllib.loads(text)
    except ValueError as error:
        raise RecipeError(f"recipe {recipe}: {summarize_error(error)}") from error

    base_table = {}
    if "extends" in table:
        base_table = _read_table(str(table.pop("extends")), path.parent, (*visited_paths, path))
    default_name = "-".join(path.stem.split())
    if _get_length_keys(table) == _LENGTH_KEYS:
        raise RecipeError(f"recipe {recipe}: train.epochs and train.steps are mutually exclusive")
    return _merge_recipes(base_table, {"name": default_name, **table})


def _extract_recipe(run_config: Any) -> Table:
    """Remove the description of the run's data and sources from the contents of `run.json`."""
    if not isinstance(run_config, dict) or "train" not in run_config:
        raise ValueError("expected the run.json of a run directory")
    run_config["train"].pop("blend", None)  # Format 2. It changed only the initial weights.
    return {key: value for key, value in run_config.items() if key in _get_key_types()}


def _parse_override(override: str) -> Table:
    """Convert `a.b=VALUE` to a nested table. A string-valued key needs no quotes."""
    key, separator, text = override.partition("=")
    if not separator:
        raise RecipeError(f"--set {override}: expected KEY=VALUE, such as train.epochs=5")
    key = key.strip()
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    if inspect.StrType in _get_key_types().get(key, ()) and not isinstance(value, str):
        value = text
    for component in reversed(key.split(".")):
        value = {component: value}
    return value


def _merge_recipes(base: Table, changes: Table) -> Table:
    """Merge two recipes. `train.epochs` in `changes` replaces an inherited `train.steps`."""
    merged = _merge_tables(base, changes)
    if _get_length_keys(changes) == {"epochs"}:
        merged = _merge_tables(merged, {"train": {"steps": None}})
    return merged


def _get_length_keys(table: Table) -> set[str]:
    train_table = table.get("train")
    return _LENGTH_KEYS & train_table.keys() if isinstance(train_table, dict) else set()


def _merge_tables(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = _merge_tables(base[key], value)
        merged[key] = value
    return merged


def _list_keys(table: Table, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _list_keys(value, f"{prefix}{key}.")


@functools.cache
def _get_key_types() -> dict[str, set[type[inspect.Type]]]:
    """Map each dotted key of the recipe schema to the types of value that it accepts."""
    key_types: dict[str, set[type[inspect.Type]]] = {"model.kind": {inspect.StrType}}

    def visit(key: str, type_info: inspect.Type) -> None:
        key_types.setdefault(key, set()).add(type(type_info))
        if isinstance(type_info, inspect.UnionType):
            for member in type_info.types:
                visit(key, member)
        elif isinstance(type_info, inspect.StructType):
            for field in type_info.fields:
                visit(f"{key}.{field.encode_name}".removeprefix("."), field.type)

    visit("", inspect.type_info(Recipe))
    return key_types
