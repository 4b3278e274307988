"""The names of layers: `module.path/op#k` is the k-th `op` on floats in a call of that module."""

INPUT = "input"
EVERY_LAYER = "*"
SPARED = "weights#spared"
"""The wire whose `needs` are the weights that the model's own `half()` does not touch."""
WIDENED = "weights#widened"
"""The wire of those that it rounds, and then makes FP32 again."""
_POOL = "all"
_CONSTANT = "/constant"


def layer_name(path: str, op: str, index: int | str) -> str:
    return f"{path}/{op}#{index}" if path else f"{op}#{index}"


def module_of(layer: str) -> str:
    return layer.rpartition("/")[0]


def series_of(layer: str) -> str:
    """What the layers of one operator in one module have in common."""
    return layer.rpartition("#")[0]


def pool_of(path: str, op: str) -> str:
    """The one layer of all an operator's calls in a module, where their order is not fixed."""
    return layer_name(path, op, _POOL)


def is_pool(layer: str) -> bool:
    return layer.endswith(f"#{_POOL}")


def whole_module(path: str) -> str:
    """Stands for the layers of a module that never ran, whose names are not known."""
    return f"{path}/{EVERY_LAYER}"


def constant_of(layer: str) -> str:
    """The weight that stands for a number written in a layer's call."""
    return layer + _CONSTANT


def limit_of(layer: str) -> str:
    """Stands for a number in a layer's call that follows a type, like `finfo(x.dtype).min`."""
    return f"{layer}/limit"


def is_constant(weight: str) -> bool:
    return weight.endswith(_CONSTANT)
