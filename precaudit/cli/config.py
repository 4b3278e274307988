"""Options from `[tool.precaudit]` in pyproject.toml. Flags win."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

# These may name a file, perhaps with `:function` after it, or something that is no file at all.
_MAY_BE_PATHS = frozenset({"model", "candidate", "calib", "metric", "loss", "preprocess"})


class ConfigError(click.ClickException):
    exit_code = 2


class Configured(click.Command):
    """A command whose defaults are the keys of the table, and then those of its own subtable.

    A key of the table itself may be for any command of the group, and the others pass over it.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if {*args}.isdisjoint(ctx.help_option_names) and (found := _nearest_table()):
            ctx.default_map = self._defaults(ctx, *found)
        self.no_args_is_help = "model" not in (ctx.default_map or ())
        return super().parse_args(ctx, args)

    def _defaults(self, ctx: click.Context, path: Path, table: dict[str, Any]) -> dict[str, Any]:
        group = ctx.find_root().command
        every = group.commands if isinstance(group, click.Group) else {self.name or "": self}
        commands = {name: each for name, each in every.items() if isinstance(each, Configured)}
        params = {name: {p.name or "": p for p in each.params} for name, each in commands.items()}
        known = {key: param for own in reversed(params.values()) for key, param in own.items()}
        shared = {key: value for key, value in table.items() if key not in commands}
        defaults = _values(ctx, path, "tool.precaudit", shared, known)
        for name in table.keys() & commands.keys():
            own = _values(ctx, path, f"tool.precaudit.{name}", table[name], params[name])
            defaults |= own if name == self.name else {}
        for name, param in params[self.name or ""].items():  # `gradients` takes one format
            if isinstance(defaults.get(name), list) and not param.multiple:
                defaults[name] = ",".join(defaults[name])
        return defaults


def _nearest_table() -> tuple[Path, dict[str, Any]] | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = Path(os.path.relpath(folder / "pyproject.toml"))
        if path.is_file():
            try:
                tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
                if "precaudit" in tools:
                    return path, dict(tools["precaudit"])
            except (OSError, TypeError, ValueError) as error:
                raise ConfigError(f"{path} cannot be read: {error}. Mend it.") from error
    return None


def _values(
    ctx: click.Context, path: Path, title: str, table: Any, known: Mapping[str, click.Parameter]
) -> dict[str, Any]:
    """Return a table's values as the words that a command line would have."""
    if not isinstance(table, dict):
        raise ConfigError(f"{path}: {title} should be a table of options, as [{title}].")
    values = {}
    for key, value in table.items():
        if (param := known.get(name := key.replace("-", "_"))) is None:
            close = difflib.get_close_matches(name, known, n=1)
            mend = f"Did you mean {close[0].replace('_', '-')!r}?" if close else "Remove it."
            raise ConfigError(f"{path}: [{title}] has no option {key!r}. {mend}")
        members = value if isinstance(value, list) else [value]
        words = [_rebased(str(member), param, path.parent) for member in members]
        values[name] = words if param.multiple else ",".join(words)
        try:
            param.type_cast_value(ctx, values[name])
        except click.BadParameter as error:
            raise ConfigError(f"{path}: {key} = {value!r} is wrong: {error.message}") from error
    return values


def _rebased(word: str, param: click.Parameter, folder: Path) -> str:
    """Paths start at the file's folder, wherever the command runs."""
    is_path = getattr(param.type, "func", None) is Path
    exists = param.name in _MAY_BE_PATHS and (folder / word.partition(":")[0]).exists()
    return str(folder / word) if (is_path or exists) and folder != Path() else word
