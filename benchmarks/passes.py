"""What each kind of pass costs, in plain FP32 passes of the same engine over the same batches.

python benchmarks/passes.py FOLDER...
"""

import sys
import time
from contextlib import closing
from pathlib import Path

from precaudit.cli.process import import_engine


def seconds(work):
    """The best of two, the first of which also rounds the weights."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main(folder):
    from precaudit.api.loading import load_model
    from precaudit.audit.bench import Bench
    from precaudit.audit.estimates import estimate
    from precaudit.audit.options import Options
    from precaudit.audit.profiling import profile_model
    from precaudit.audit.progress import silent
    from precaudit.audit.reference import Reference
    from precaudit.data.options import DataOptions
    from precaudit.data.read import read
    from precaudit.models.plan import Plan

    options = Options()
    model, narrow = load_model(folder / "model.onnx", options, None, False), Plan(options.format)
    with (
        read(folder / "calib", model.inputs, DataOptions(), None, False) as data,
        closing(Reference(model, data)) as reference,
    ):

        def profile():
            return profile_model(model, data, reference, options, silent)

        def run(plan=None, flush=False):
            for batch in data:
                model.run(batch, plan, flush=flush)

        bench = Bench(model, data, reference, profile(), options, silent)
        plain = seconds(run)
        costs = [
            seconds(profile),
            seconds(lambda: run(narrow)),
            seconds(lambda: run(narrow, flush=True)),
            seconds(lambda: estimate(bench, [0], ())) * len(data),
        ]
    print(f"| {folder.name} | {plain:.2f} s |", *(f"{cost / plain:.1f} |" for cost in costs))


if __name__ == "__main__":
    import_engine()
    import torch

    print("| Model | FP32 pass | Profile | Emulated | Flushed | Sweep |\n" + "|---" * 6 + "|")
    with torch.no_grad():
        for name in sys.argv[1:]:
            main(Path(name))
