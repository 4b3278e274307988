from collections import Counter, OrderedDict
from types import SimpleNamespace
from typing import ClassVar

import pytest
import torch
from torch import nn

import precaudit
from precaudit.models.pytorch.loan import Loan
from tests.models.pytorch import zoo


def table(x):
    return (torch.arange(16, dtype=x.dtype) * 777.7).sin()


@pytest.mark.parametrize(
    ("make", "store"),
    [(SimpleNamespace, vars), (lambda: {"tables": {}}, lambda cache: cache["tables"])],
    ids=["helper object", "nested dict"],
)
def test_each_run_fills_its_own_cache(make, store):
    def forward(self, x):
        if not (tables := store(self.cache)):
            tables["sine"] = table(x)
        return x + tables["sine"].to(x.dtype)

    model, data = zoo.module(forward, cache=make()), zoo.batches()
    result = precaudit.scan(model, data)
    assert not store(model.cache)
    real = zoo.real_error(model, data, torch.float16)
    assert result.all_narrow.error == pytest.approx(real, rel=0.01)


TABLES, TABLE, SLOTS = {}, None, {"sine": None}


class InAClass(nn.Linear):
    tables: ClassVar = {}

    def sine(self, x):
        return self.tables.setdefault("sine", table(x))

    def forward(self, x):
        return x + self.sine(x).to(x.dtype)


class InAGlobalDict(InAClass):
    def sine(self, x):
        return TABLES.setdefault("sine", table(x))


class InAGlobal(InAClass):
    def sine(self, x):
        global TABLE
        TABLE = table(x) if TABLE is None else TABLE
        return TABLE


class InASlot(InAClass):
    def sine(self, x):
        SLOTS["sine"] = table(x) if SLOTS["sine"] is None else SLOTS["sine"]
        return SLOTS["sine"]


@pytest.mark.parametrize("kind", [InAClass, InAGlobalDict, InAGlobal, InASlot])
def test_each_run_fills_a_cache_that_lies_outside_the_module(kind):
    data = zoo.batches()
    result = precaudit.scan(kind(16, 16), data)

    assert (InAClass.tables, TABLES, TABLE, SLOTS) == ({}, {}, None, {"sine": None})
    uncached = zoo.module(lambda self, x: x + table(x))
    real = zoo.real_error(uncached, data, torch.float16)
    assert result.all_narrow.error == pytest.approx(real, rel=0.01)


def test_a_plan_holds_once_a_cache_is_filled(tmp_path):
    def forward(self, x):
        if self.offset is None:
            self.offset = self.weight * 0.5 * 0.5
        y = self.first(x + self.offset) * 400
        return self.last(y * torch.rsqrt((y * y).mean(-1, keepdim=True)) * 2)

    def build():
        first, last = nn.Linear(16, 16), nn.Linear(16, 16)
        return zoo.module(forward, first=first, last=last, weight=torch.rand(16), offset=None)

    model = zoo.made(build)
    precaudit.scan(model, zoo.batches(), output=tmp_path / "plan.json")
    mixed = precaudit.apply(model, tmp_path / "plan.json")
    assert zoo.error(mixed, model, zoo.batches()) < 0.01


@pytest.mark.parametrize("closes_over", ["the model", "its dict"])
def test_features_that_a_hook_collects_reach_the_scan_and_the_copy(closes_over):
    def forward(self, x):
        self.first(x)
        return zoo.unit(self.features["first"])

    features = {}
    model = zoo.made(lambda: zoo.module(forward, first=nn.Linear(16, 16), features=features))
    hooks = {
        "the model": lambda module, args, y: model.features.update(first=y),
        "its dict": lambda module, args, y: features.update(first=y),
    }
    model.first.register_forward_hook(hooks[closes_over])
    mixed = precaudit.apply(model, precaudit.scan(model, zoo.batches()))
    assert not features
    assert zoo.error(mixed, model, zoo.batches()) < 0.01


class Frozen(OrderedDict):
    """Like a transformers ModelOutput, it refuses `update`."""

    def update(self, *args):
        raise TypeError("frozen")


class Lazy(dict):
    def __iter__(self):
        raise ImportError("it would import every model")

    keys = values = items = __iter__


class Dotted(dict):
    """Like an EasyDict, it has each item as an attribute too."""

    def __setattr__(self, name, value):
        vars(self)[name] = self[name] = value


def test_dict_subclasses_beside_a_cache_come_back_as_they_were():
    def forward(self, x):
        helper = self.helper
        if not hasattr(helper.tables, "sine"):
            helper.tables.sine = table(x)
        helper.calls["forward"] += 1
        return x + helper.tables.sine.to(x.dtype)

    parts = {"last": Frozen(a=1), "registry": Lazy(a=2), "calls": Counter(forward=3)}
    helper, data = SimpleNamespace(tables=Dotted(), **parts), zoo.batches()
    result = precaudit.scan(zoo.module(forward, helper=helper), data)

    assert (helper.last, helper.registry["a"], helper.calls) == ({"a": 1}, 2, {"forward": 3})
    assert helper.tables == vars(helper.tables) == {}
    uncached = zoo.module(lambda self, x: x + table(x))
    real = zoo.real_error(uncached, data, torch.float16)
    assert result.all_narrow.error == pytest.approx(real, rel=0.01)


LOG = []


class Logging(nn.Linear):
    def forward(self, x):
        LOG.append(x)
        return super().forward(x)


def test_what_other_code_puts_in_a_global_between_runs_stays():
    loan = Loan(model := Logging(16, 16))
    LOG.append("a metric's score")
    with loan.lend(loan.reference):
        model(torch.ones(16))
    assert LOG == ["a metric's score"]
