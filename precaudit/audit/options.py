"""What a scan is asked to do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from precaudit.errors import InputError
from precaudit.numerics.formats import BASES, FP16, FP32, Format, format_named
from precaudit.numerics.scheme import Scales, Scheme

Subnormals: TypeAlias = Literal["both", "keep", "flush"]
Accumulate: TypeAlias = Literal["fp32", "fp16"]
Sweep: TypeAlias = Literal["estimate", "exact"]

DEFAULT_MAX_ERROR = FP16.budget

_Options = TypeVar("_Options")

# Names and paths are left to the code that reads them.
_STAND_INS: Mapping[object, type] = {float: Real, int: Integral, bool: Integral, NoneType: NoneType}


@dataclass(frozen=True)
class Options:
    """Each field is the command-line option of the same name. A wrong value raises InputError.

    Those from `base` on are for a format that only products take. None leaves one to its default.
    """

    format: Format = FP16
    max_error: float = DEFAULT_MAX_ERROR
    subnormals: Subnormals = "both"
    sweep: Sweep = "estimate"
    keep: tuple[str, ...] = ()
    narrow: tuple[str, ...] = ()
    accumulate: Accumulate = "fp32"
    base: str | None = None
    keep_base: tuple[str, ...] | None = None
    scales: Scales | None = None
    power_of_two: bool | None = None
    saturate: bool | None = None

    def __post_init__(self) -> None:
        if not self.max_error >= 0:
            raise InputError(
                f"--max-error is a relative error such as 0.01 for 1%, not {self.max_error!r}."
            )
        for name in _foreign(self.format, vars(self)):
            flag = f"--{'no-' * (getattr(self, name) is False)}{name.replace('_', '-')}"
            raise InputError(f"{flag} does not apply to {self.format}. Leave it out.")
        if self.accumulate == "fp16" and self.storage != FP16:
            raise InputError(f"No hardware sums {self.storage} in FP16. Leave --accumulate out.")
        literals = {"subnormals": Subnormals, "sweep": Sweep, "accumulate": Accumulate}
        for option, choices in (literals | ({"scales": Scales} if self.scales else {})).items():
            if (value := getattr(self, option)) not in get_args(choices):
                raise InputError(
                    f"--{option} takes {' or '.join(get_args(choices))}, not {value!r}."
                )

    @classmethod
    def for_each(
        cls, formats: Sequence[Format], max_error: float | None, **given: Any
    ) -> list["Options"]:
        """In a comparison, formats share one budget, and each takes the options that suit it."""
        budget = min(format.budget for format in formats) if max_error is None else max_error
        unused = set.intersection(*(set(_foreign(format, given)) for format in formats))
        own: list[dict[str, Any]] = [
            given | dict.fromkeys(set(_foreign(format, given)) - unused) | {"accumulate": "fp32"}
            for format in formats
        ]
        each = [
            from_keywords(cls, format=format, max_error=budget, **its)
            for format, its in zip(formats, own, strict=True)
        ]
        summing = [options for options in each if options.storage == FP16] or each
        return [replace(x, accumulate=given["accumulate"]) if x in summing else x for x in each]

    @property
    def storage(self) -> Format:
        """The format of a narrow layer's tensors."""
        if not self.format.for_products:
            return self.format
        if self.base is None:
            return FP16 if self.format.is_fp8 else FP32
        return format_named(self.base, BASES, "--base")

    @property
    def scheme(self) -> Scheme | None:
        if not self.format.for_products:
            return None
        scales, saturate = self.scales or "tensor", self.saturate in (None, True)
        return Scheme(self.format, self.storage, scales, bool(self.power_of_two), saturate)

    def for_storage(self) -> "Options":
        """Return the options for the layers around the products, as if there were no others."""
        foreign: dict[str, Any] = dict.fromkeys(_foreign(self.storage, vars(self)))
        return replace(self, format=self.storage, **foreign)

    @property
    def flush_modes(self) -> tuple[bool, ...]:
        """Whether to flush subnormals, for each run that must meet the budget. Reports lead with
        the first."""
        modes = {"both": (False, True), "keep": (False,), "flush": (True,)}[self.subnormals]
        return (False,) if self.storage == FP32 else modes

    @property
    def assumptions(self) -> str:
        """What a verdict under these options rests on, in one line."""
        sums = "FP32 sums inside operators"
        if self.accumulate == "fp16":
            sums = "FP16 sums (products in blocks of 16, reductions term by term)"
        if self.scheme:
            sums = f"{self.format} with {self.scheme}; {sums}"
        subnormals = " or ".join("flushed" if flush else "kept" for flush in self.flush_modes)
        whose = f"{self.storage} " if self.scheme else ""
        return (
            f"{sums}, {whose}subnormals {subnormals}, inputs like these; "
            "compiler bugs are outside the verdict."
        )


def _foreign(format: Format, given: dict[str, Any]) -> list[str]:
    """Name the options that were given, and that `format` has no use for."""
    uses = {
        "base": format.is_fp8,
        "keep_base": format.for_products,
        "scales": format.is_scaled,
        "power_of_two": format.is_scaled,
        "saturate": format.is_fp8,
    }
    return [name for name, used in uses.items() if not used and given.get(name) is not None]


def from_keywords(kind: type[_Options], /, **given: Any) -> _Options:
    """Build a dataclass. A number, a switch or a tuple of the wrong type raises InputError."""
    # A report cannot hold NumPy's or torch's scalars.
    given = {name: x.item() if getattr(x, "ndim", None) == 0 else x for name, x in given.items()}
    for name, hint in get_type_hints(kind).items():
        if name in given and not _fits(value := given[name], hint):
            wanted = hint.__name__ if isinstance(hint, type) else hint
            mend = " In Python, 1% is 0.01." * ("%" in str(value))
            raise InputError(f"{name} takes {wanted}, not {value!r}.{mend}")
    return kind(**given)


def _fits(value: object, hint: object) -> bool:
    if get_origin(hint) is UnionType:
        return any(_fits(value, member) for member in get_args(hint))
    if get_origin(hint) is tuple:
        return isinstance(value, Collection) and all(_fits(x, get_args(hint)[0]) for x in value)
    return isinstance(value, _STAND_INS.get(hint, object))
