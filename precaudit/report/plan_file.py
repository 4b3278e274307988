"""A plan as a JSON file, to be committed beside the model."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from precaudit.audit.result import Result
from precaudit.errors import InputError
from precaudit.models.plan import Plan, Product, Replacement, Wire
from precaudit.numerics.formats import BASES, FORMATS, Format
from precaudit.numerics.scheme import Scales, Scheme

SCHEMA_VERSION = 1


def write_plan(result: Result, path: Path) -> None:
    assert result.plan
    document = {
        "schema_version": SCHEMA_VERSION,
        "kind": "plan",
        "model": result.model,
        "format": result.options.format.name,
        "passed": result.passed,
        "synthetic": result.synthetic,
        "keep_fp32": result.keep_fp32,
        "replacements": [asdict(replacement) for replacement in result.plan.replacements],
        "structure": {name: "x".join(map(str, shape)) for name, shape in result.plan.structure},
        "wiring": {wire.layer: [wire.casts, *wire.needs] for wire in result.plan.wiring},
        "peaks": {layer: peak and float(f"{peak:.3g}") for layer, peak in result.plan.peaks},
    }
    if scheme := result.plan.scheme:
        document |= vars(scheme) | {"format": scheme.format.name, "base": scheme.base.name}
        document |= {"keep_above": result.keep_above, "products": result.plan.quantised}
    path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def read_plan(path: Path) -> Plan:
    """Raises InputError unless the file holds a whole plan that this release understands."""
    mend = "Make one with `precaudit scan --output plan.json`."
    try:
        document = json.loads(path.read_bytes())
        if document["schema_version"] > SCHEMA_VERSION:
            raise InputError(f"{path} is from a later release. Upgrade precaudit.")
        keep = document["keep_fp32"]
        if not (isinstance(keep, list) and all(isinstance(name, str) for name in keep)):
            raise TypeError("keep_fp32 must be a list of names")
        format = _named(FORMATS, document, "format")
        scheme = _scheme(format, document) if format.for_products else None
        return Plan(
            scheme.base if scheme else format,
            frozenset(keep),
            tuple(
                Replacement(entry["weight"], float(entry["old"]), float(entry["new"]))
                for entry in document.get("replacements", ())
            ),
            tuple(
                (name, tuple(int(size) for size in shape.split("x") if size))
                for name, shape in document.get("structure", {}).items()
            ),
            tuple(
                Wire(layer, bool(casts), tuple(needs))
                for layer, (casts, *needs) in document.get("wiring", {}).items()
            ),
            tuple(
                (layer, None if peak is None else float(peak))
                for layer, peak in document.get("peaks", {}).items()
            ),
            scheme=scheme,
            products=tuple(
                Product(layer, (_scale(left), _scale(right)))
                for layer, (left, right) in (document["products"] if scheme else {}).items()
            ),
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {mend}") from error
    except KeyError as error:
        raise InputError(f"{path} is not a plan: it has no {error}. {mend}") from error
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a plan: {error}. {mend}") from error


def _named(formats: dict[str, Format], document: dict[str, Any], key: str) -> Format:
    if document[key] not in formats:
        raise ValueError(f"the {key} must be {' or '.join(formats)}")
    return formats[document[key]]


def _scheme(format: Format, document: dict[str, Any]) -> Scheme:
    scales, *flags = (document[key] for key in ("scales", "power_of_two", "saturate"))
    if scales not in get_args(Scales) or not all(isinstance(flag, bool) for flag in flags):
        raise ValueError("its scales, power_of_two or saturate is wrong")
    return Scheme(format, _named(BASES, document, "base"), scales, *flags)


def _scale(value: Any) -> float | None:
    if not (value is None or 0 < value < math.inf):
        raise ValueError("a scale must be a positive number")
    return value and float(value)
