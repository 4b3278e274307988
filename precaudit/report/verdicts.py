"""The opening lines of every report. None of them says PASS unless the whole result passes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from precaudit.audit.finding import count
from precaudit.audit.measurement import percent
from precaudit.audit.result import Outcome, Result
from precaudit.numerics.formats import FP32
from precaudit.report import products

NOISE = "Noise stood in for data, so none of this speaks for real inputs."
LABELS = {True: "PASS", False: "FAIL", None: "NO VERDICT"}


@dataclass(frozen=True)
class Verdict:
    """`passed` is None for a line that informs and does not judge."""

    passed: bool | None
    words: str


def verdicts(result: Result) -> list[Verdict]:
    """A scan opens with how all-narrow fares, and a check with its own answer."""
    if result.planned is None:
        return [overall(result)]
    others, final = list(_others(result)), overall(result)
    has_plan = result.job == "scan" and not is_all_narrow(result)
    hides_nothing = result.passed or (others and others[0].passed is False)
    lines = [*others, final] if has_plan and hides_nothing else [final, *others]
    if result.job == "scan" and result.passed and not (has_plan or quantises_nothing(result)):
        where = f"above {result.options.format}" if result.options.scheme else "in FP32"
        lines.append(
            Verdict(None, f"Nothing{' else' * bool(_stuck(result))} needs to stay {where}.")
        )
    lines += [Verdict(gate.verdict, gate.message) for gate in result.gates]
    lines += [Verdict(None, NOISE)] * result.synthetic
    return [x if result.passed or not x.passed else replace(x, passed=None) for x in lines]


def overall(result: Result) -> Verdict:
    """The one line that `Result.passed` stands for."""
    format, planned = result.options.format, result.planned
    if planned is None:
        return Verdict(
            None, f"Only weights were audited in {result.model}: no verdict on {format}."
        )
    if is_all_narrow(result):
        subject = _all_narrow(result)
    else:
        subject = f"{result.candidate or f'The {format} plan'}, with {_contents(result)}"
    failed = ", ".join(gate.name for gate in result.gates if not gate.passed)
    if failed and planned.passed:
        ending = f", but it fails on {failed}"
    elif result.job == "check" or is_all_narrow(result):
        ending = f"; {budget_words(planned.max_error)}"
    else:
        ending = ""
    noise = " on noise" * result.synthetic
    return Verdict(result.passed, f"{subject}: {how_far(planned)}{noise}{ending}.")


def _all_narrow(result: Result) -> str:
    """In a scan for products, the layers around them are as the plan has them."""
    format, scheme = result.options.format, result.options.scheme
    if scheme is None:
        return f"{result.model} all in {format}{_stuck(result)}"
    guards = result.job == "scan" and scheme.base != FP32 and _has_guards(result)
    base = f"the {scheme.base} plan" if guards else scheme.base
    if quantises_nothing(result):
        return f"{result.model} in {base}, with nothing in {format}"
    return f"{result.model} all in {format} over {base}{_stuck(result)}"


def quantises_nothing(result: Result) -> bool:
    """Whether even all-narrow has no work in a format for products."""
    cost = result.all_narrow and result.all_narrow.cost
    return bool(result.options.scheme and cost and not cost.quantised_multiply_adds)


def _contents(result: Result) -> str:
    assert result.planned
    changes = len(result.plan.replacements) if result.plan else 0
    kept = f"{kept_count(result):,} of {count(result.planned.cost.layers, 'layer')} in FP32"
    *parts, last = filter(
        None,
        [
            products.share(result),
            kept * (result.options.storage != FP32),
            f"{count(changes, 'constant')} changed" * bool(changes),
        ],
    )
    return f"{', '.join(parts)} and {last}" if parts else last


def _stuck(result: Result) -> str:
    """Own up to the work that stays wider even with every layer narrow that can be."""
    if not (cost := result.all_narrow and result.all_narrow.cost):
        return ""
    share = 1 - cost.quantised_multiply_adds if result.options.scheme else cost.fp32_multiply_adds
    return f", but for {percent(share)} of its multiply-adds" if share >= 0.01 else ""


def _has_guards(result: Result) -> bool:
    return bool(result.plan and (result.plan.keep or result.plan.replacements))


def kept_count(result: Result) -> int:
    """A scan counts the layers that its plan chose, and a check all that run in FP32."""
    assert result.planned
    return len(result.keep_fp32) if result.job == "scan" else result.planned.cost.fp32_layers


def is_all_narrow(result: Result) -> bool:
    """Whether what was judged is simply the whole model in the narrow format."""
    if result.job == "check":
        return result.candidate is None
    return not (_has_guards(result) or result.keep_above)


def budget_words(max_error: float) -> str:
    return f"the budget is {100 * max_error:g}%" if math.isfinite(max_error) else "no error budget"


def how_far(outcome: Outcome) -> str:
    lead = next(iter(outcome.measurements.values()))
    words = lead.summary(outcome.max_error)
    if outcome.passed or lead.load(outcome.max_error) > 1:
        return words
    return f"{words}, but {outcome.worst.summary(outcome.max_error)} with subnormals flushed"


def _others(result: Result) -> Iterator[Verdict]:
    def judged(outcome: Outcome) -> bool | None:
        """Gates are measured on the plan alone, so nothing else is known to pass them."""
        return None if outcome.passed and result.gates else outcome.passed

    format, narrow = result.options.format, result.all_narrow
    if narrow and not (is_all_narrow(result) or quantises_nothing(result)):
        budget = f"; {budget_words(narrow.max_error)}" * (result.job == "scan")
        words = f"{_all_narrow(result)}: {how_far(narrow)}{budget}."
        # Beside a candidate that passes, a FAIL would read as the check's answer.
        yield Verdict(judged(narrow) if result.job == "scan" else None, words)
    for label, outcome in result.alternatives.items():
        yield Verdict(judged(outcome), f"{format} {label}: {how_far(outcome)}.")
