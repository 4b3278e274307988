"""Hold FP8 scans against the referee, and against "rank by --sweep exact, keep the top k".

Each folder has a model.onnx, a calib/ and a holdout/. The budget is half the all-FP8 error. The
classic method keeps one more product at a time, the most sensitive first, and runs the calibration
data until the error is within the budget. It is also scored by the rule that a scan's plan obeys:
every term of the budget, with the margin, and with subnormals kept and flushed.
"""

import argparse
import math
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from referee import judge

import precaudit
from precaudit.api.loading import load_model
from precaudit.audit.bench import Bench
from precaudit.audit.cost import price
from precaudit.audit.planning import verify
from precaudit.audit.profile import profile_model
from precaudit.audit.progress import silent
from precaudit.audit.reference import Reference
from precaudit.data.options import DataOptions
from precaudit.data.read import read


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


@torch.no_grad()
def top_k(model, calib, ranked, budget):
    """Yield the FP8 share, the error and the seconds of search, under the plain rule and ours."""
    options = replace(ranked.options, max_error=budget)
    loaded = load_model(model, options, None, False)
    order = sorted(ranked.plan.products, key=lambda each: -ranked.layer(each.layer).sensitivity)
    plans = (replace(ranked.plan, products=tuple(order[k:])) for k in range(1, len(order) + 1))
    with (
        read(calib, loaded.inputs, DataOptions(), None, False) as data,
        closing(Reference(loaded, data)) as reference,
    ):
        profile = profile_model(loaded, data, reference, options, silent, brief=True)
        bench = Bench(loaded, data, reference, profile, options, silent)
        start, plan = time.perf_counter(), next(plans)
        while (error := bench.measure(plan, False, "").error) > budget:
            plan = next(plans)
        share = price(profile.graph, plan).quantised_multiply_adds
        yield share, error, time.perf_counter() - start
        while bench.load(worst := verify(bench, plan)[1]) > worst.margin:
            plan = next(plans)
        share = price(profile.graph, plan).quantised_multiply_adds
        yield share, worst.error, time.perf_counter() - start


def compare(folder, format, mixed):
    model, calib = folder / "model.onnx", folder / "calib"

    def report(label, result):
        same, other = (judge(model, mixed, folder / x)["error"] for x in ("calib", "holdout"))
        share, error = result.planned.cost.quantised_multiply_adds, result.planned.error
        print(f"{folder.name} {label}: {share:.1%} in FP8, {error:.2%} off;", end=" ")
        print(f"referee {same:.2%}, held out {other:.2%}", flush=True)

    scan = partial(precaudit.scan, model, calib, format=format)
    report("all FP8", scan(max_error=math.inf, output=mixed))
    ranked, ranking = timed(scan, max_error=math.inf, sweep="exact")
    budget = ranked.all_narrow.error / 2
    ours, seconds = timed(scan, max_error=budget, output=mixed)
    report(f"plan in {seconds:.1f} s", ours)
    rows = top_k(model, calib, ranked, budget)
    for rule, (share, error, search) in zip(("plain", "a scan's"), rows, strict=True):
        print(f"{folder.name} top k, {rule} rule, in {ranking:.1f} + {search:.1f} s:", end=" ")
        print(f"{share:.1%} in FP8, {error:.2%} off", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--format", default="fp8-e4m3")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for each in given.folders:
            compare(each, given.format, Path(scratch, "mixed.onnx"))
