"""Hold FP8 scans against the referee, and against "rank by --sweep exact, keep the top k".

Each folder has a model.onnx, a calib/ and a holdout/. The budget is half the all-FP8 error. The
classic method keeps one more product at a time, the most sensitive first, and runs the calibration
data until the plan is accepted. Planning is the sweep and the runs of plans; a whole scan also
loads, profiles, looks for faults and reports.
"""

import argparse
import math
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from referee import judge

import precaudit
from precaudit.api.loading import load_model
from precaudit.audit.bench import Bench
from precaudit.audit.cost import price
from precaudit.audit.profiling import profile_model
from precaudit.audit.progress import silent
from precaudit.audit.reference import Reference
from precaudit.audit.result import Outcome
from precaudit.data.options import DataOptions
from precaudit.data.read import read

PLANNING = ("Sweeping layers", "Measuring layers", "Verifying a plan")


def timed(scan, stages, **options):
    """Return a scan's result, its seconds, and those of some of its stages."""
    spent = []

    def progress(items, stage):
        start = time.perf_counter()
        try:
            yield from items
        finally:
            spent.append((time.perf_counter() - start) * stage.startswith(stages))

    start = time.perf_counter()
    return scan(progress=progress, **options), time.perf_counter() - start, sum(spent)


@contextmanager
def bench_for(model, folder, options):
    loaded = load_model(model, options, None, False)
    with (
        torch.no_grad(),
        read(folder, loaded.inputs, DataOptions(), None, False) as data,
        closing(Reference(loaded, data)) as reference,
    ):
        profile = profile_model(loaded, data, reference, options, silent, brief=True)
        yield Bench(loaded, data, reference, profile, options, silent)


def top_k(bench, ranked):
    """Yield a rule, the first plan that it accepts, and the seconds that the search would take."""
    order = sorted(ranked.plan.products, key=lambda each: -ranked.layer(each.layer).sensitivity)
    plans = [replace(ranked.plan, products=tuple(order[k:])) for k in range(len(order) + 1)]
    modes = bench.options.flush_modes
    rules = {
        "plain error alone": lambda run: run.error <= bench.options.max_error,
        "no margin": lambda run: bench.load(run) <= 1,
        "a scan's rule": lambda run: bench.load(run) <= run.margin,
    }
    start = time.perf_counter()
    for rule, accepts in rules.items():  # each is stricter, and so needs the runs so far too
        plan = next(x for x in plans if all(accepts(bench.measure(x, k, "")) for k in modes))
        yield rule, plan, time.perf_counter() - start


def compare(folder, format, mixed):
    model, calib = folder / "model.onnx", folder / "calib"

    def report(label, result):
        same, other = (judge(model, mixed, folder / x)["error"] for x in ("calib", "holdout"))
        share, error = result.planned.cost.quantised_multiply_adds, result.planned.error
        print(f"{folder.name} {label}: {share:.1%} in FP8, {error:.2%} off;", end=" ")
        print(f"referee {same:.2%}, held out {other:.2%}", flush=True)

    scan = partial(precaudit.scan, model, calib, format=format)
    report("all FP8", scan(max_error=math.inf, output=mixed))
    ranked, ranking, sweep = timed(scan, PLANNING[:2], max_error=math.inf, sweep="exact")
    budget = ranked.all_narrow.error / 2
    ours, whole, planning = timed(scan, PLANNING, max_error=budget, output=mixed)
    report("plan", ours)
    with bench_for(model, calib, ours.options) as bench:
        found = [
            (f"top k, {x}", plan, sweep + t, ranking + t) for x, plan, t in top_k(bench, ranked)
        ]
    with bench_for(model, folder / "holdout", ours.options) as bench:
        for label, plan, planned, scanned in [("scan", ours.plan, planning, whole), *found]:
            share = price(ours.graph, plan).quantised_multiply_adds
            load = bench.load(Outcome.of(bench, plan, "").worst)
            print(f"  {label}: {share:.1%} in FP8, {load:.0%} of the budget held out;", end=" ")
            print(f"planning {planned:.1f} s, whole {scanned:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--format", default="fp8-e4m3")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for each in given.folders:
            compare(each, given.format, Path(scratch, "mixed.onnx"))
