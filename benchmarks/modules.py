"""Time the scan of a PyTorch module beside that of its ONNX export, on the same batches.

Each scan is the first call of precaudit in a new interpreter, as in a user's script: the module
and the batches are in memory, and the call imports what it needs and reads the ONNX file.
"""

import argparse
import multiprocessing
import statistics
import time
from pathlib import Path

import numpy as np
import torch

import precaudit


def seconds(folder, count, load):
    batches = [dict(np.load(path)) for path in sorted((folder / "calib").glob("*.npz"))[:count]]
    model = folder / "model.onnx"
    if load:
        from corpus import MODELS

        repo, _, export = MODELS[folder.name]
        model = export.args[0].from_pretrained(repo, dtype=torch.float32)
    start = time.perf_counter()
    precaudit.scan(model, batches)
    return time.perf_counter() - start


def compare(folder, count, repeats):
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = [
            [pool.apply(seconds, (folder, count, load)) for load in (True, False)]
            for _ in range(repeats)
        ]
    module, export = map(statistics.median, zip(*runs, strict=True))
    print(f"{folder.name}: module {module:.1f} s, ONNX {export:.1f} s, {module / export:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="models that corpus.py exported")
    parser.add_argument("--batches", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    for each in given.folders:
        compare(each, given.batches, given.repeats)
