"""The layers that the user names with --keep, --keep-base and --narrow."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from precaudit.audit.hazards.hazard import Hazard, kept_by
from precaudit.audit.options import Options
from precaudit.errors import InputError


@dataclass(frozen=True)
class Overrides:
    keep: frozenset[str]
    narrow: frozenset[str]
    above: frozenset[str]  # the products that are not to be quantised

    def required(self, hazards: Iterable[Hazard]) -> frozenset[str]:
        """Name the layers that every plan keeps."""
        return (kept_by(hazards) | self.keep) - self.narrow


def resolve(
    options: Options,
    choices: Collection[str],
    modules: Mapping[str, str],
    products: Collection[str] = (),
) -> Overrides:
    """Match the patterns against the names of layers and the paths of their modules."""

    def matching(option: str, patterns: Iterable[str], layers: Collection[str]) -> frozenset[str]:
        found: set[str] = set()
        for pattern in patterns:
            matches = {name for name in layers if _matches(pattern, name, modules.get(name, ""))}
            if not matches:
                close = difflib.get_close_matches(pattern, layers, n=1, cutoff=0.3)
                hint = f", such as {close[0]!r}" if close else ""
                raise InputError(
                    f"{option} {pattern!r} matches no layer that can be narrow. A pattern is a "
                    f"module's path or a layer's whole name{hint}, with * for any text."
                )
            found |= matches
        return frozenset(found)

    layers = sorted({*choices, *products})
    keep, narrow = (
        matching("--keep", options.keep, layers),
        matching("--narrow", options.narrow, layers),
    )
    above = matching("--keep-base", options.keep_base or (), products)
    for option, kept in (("--keep", keep), ("--keep-base", above)):
        if both := sorted(kept & narrow):
            raise InputError(
                f"{option} and --narrow both match {both[0]!r}; make one of them more exact."
            )
    return Overrides(keep, narrow, above)


def _matches(pattern: str, name: str, module: str) -> bool:
    if pattern == name or fnmatchcase(name, pattern):  # a name may hold brackets
        return True
    return bool(module) and (fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*"))
