"""What a result says of its products, in a format that only they take."""

from collections.abc import Iterator

from precaudit.audit.finding import count, number
from precaudit.audit.measurement import percent
from precaudit.audit.result import LayerResult, Result
from precaudit.report.places import place


def level(result: Result, layer: LayerResult) -> str:
    """The format that a layer runs in."""
    options = result.options
    return str(options.format if layer.quantised else options.storage if layer.narrow else "FP32")


def share(result: Result) -> str:
    """How much of the plan or the candidate is quantised, as words that can open a list."""
    if not (result.options.scheme and result.planned):
        return ""
    amount = sum(layer.quantised for layer in result.layers)
    if not (amount or result.keep_above):
        return f"nothing in {result.options.format}"
    return (
        f"{amount:,} of {count(amount + len(result.keep_above), 'product')} "
        f"({percent(result.planned.cost.quantised_multiply_adds)} of the multiply-adds) "
        f"in {result.options.format}"
    )


def facts(result: Result, width: int) -> Iterator[tuple[str, str]]:
    if not (products := {x.name: x.product for x in result.layers if x.product}):
        return
    if result.keep_above:
        lead = f"{count(len(result.keep_above), 'product')}: "
        yield (
            f"Above {result.options.format.family}",
            lead + place(result, result.keep_above, 2 * width - len(lead)),
        )
    worst = min(products, key=lambda name: products[name].snr_db)
    best = max(product.snr_db for product in products.values())
    words = f"SNR {number(products[worst].snr_db)} to {number(best)} dB, the least in "
    words += place(result, [worst], width - len(words))
    others = [
        x.suits for x in products.values() if x.suits not in (None, result.options.format.name)
    ]
    suits = f"; {str(others[0]).upper()} suits {count(len(others), 'product')}" if others else ""
    yield "Operands", words + suits
    if result.frontier:
        points = (
            f"{percent(point.cost.quantised_multiply_adds)} gives {percent(point.error)}"
            for point in result.frontier
        )
        yield "Frontier", f"est., by multiply-adds in {result.options.format}: {', '.join(points)}"
