"""Time each feature as a whole command, and as a call from Python that has done its imports.

python benchmarks/features.py CORPUS SCRATCH_DIR [WORD]

The small input is the digits sample, and the large one the corpus's minilm. Readers are timed
alone, on 1,000 samples. WORD picks the rows that contain it.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from process import measure

import precaudit
from precaudit.data.options import DataOptions
from precaudit.data.read import read
from precaudit.inputs import Input
from precaudit.numerics.formats import FORMATS
from precaudit.report.writers import WRITERS

DIGITS = Path(__file__).parents[1] / "sample_models" / "digits"
SAMPLES = 1000


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def both_ways(job, *models, **options):
    flags = [word for key, x in options.items() for word in (f"--{key.replace('_', '-')}", str(x))]
    command = measure([sys.executable, "-m", "precaudit", job, *models, *flags], allowed=(0, 1))
    call = seconds(getattr(precaudit, job), *models, **options)
    return command.failure or f"{command.seconds:.1f} / {call:.1f}"


def jobs(scratch):
    """Yield a label, the job, its candidate if any, and its options."""
    mixed, fp8, plan = (scratch / name for name in ("mixed.onnx", "fp8.onnx", "plan.json"))
    yield "scan --output mixed.onnx", "scan", [], {"output": mixed}
    yield "scan --output plan.json", "scan", [], {"output": plan}
    for name in (name for name in FORMATS if name != "fp16" and "fnuz" not in name):
        output = {"output": fp8} if name == "fp8-e4m3" else {}
        yield f"scan --format {name}", "scan", [], {"format": name, **output}
    yield "scan --sweep exact", "scan", [], {"sweep": "exact"}
    yield "scan --accumulate fp16", "scan", [], {"accumulate": "fp16"}
    for candidate in ([], [plan], [mixed], [fp8]):
        yield " ".join(["check", *(path.name for path in candidate)]), "check", candidate, {}


def readers(scratch):
    """Yield a label, the data and the model's inputs."""
    rng = np.random.default_rng(0)
    x, row = (
        rng.standard_normal((SAMPLES, 4096), np.float32),
        [Input("x", np.dtype("f"), ("N", 4096))],
    )
    np.save(scratch / "x.npy", x)
    np.savez(scratch / "x.npz", x=x)
    torch.save({"x": torch.from_numpy(x)}, scratch / "x.pt")
    safetensors.numpy.save_file({"x": x}, scratch / "x.safetensors")
    (scratch / "x.jsonl").write_text("".join(f"{json.dumps({'x': v})}\n" for v in x.tolist()))
    for folder in ("arrays", "pictures"):
        (scratch / folder).mkdir(exist_ok=True)
    for index, sample in enumerate(x):
        np.savez(scratch / "arrays" / f"{index}.npz", x=sample)
        pixels = Image.fromarray(rng.integers(0, 255, (24, 32, 3), np.uint8)).resize((640, 480))
        pixels.save(scratch / "pictures" / f"{index}.jpg")
    (scratch / "x.txt").write_text(
        "".join(f"Sentence {k} is a short one.\n" for k in range(SAMPLES))
    )
    for name in ("x.npy", "x.npz", "x.pt", "x.safetensors", "x.jsonl", "arrays"):
        yield name, row, {}
    yield "pictures", [Input("x", np.dtype("f"), ("N", 3, 224, 224))], {"preprocess": "imagenet"}
    tokens = [Input(name, np.dtype("q"), ("N", "T")) for name in ("input_ids", "attention_mask")]
    yield (
        "x.txt",
        tokens,
        {"tokenizer": hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")},
    )


def read_all(source, inputs, options):
    with read(source, inputs, DataOptions(**options), None, False) as data:
        assert sum(len(next(iter(batch.values()))) for batch in data) == SAMPLES


def main(corpus, scratch, word=""):
    folders, scratch = (DIGITS, Path(corpus, "minilm")), Path(scratch)
    result = precaudit.scan(folders[1] / "model.onnx", folders[1] / "calib")
    for folder in folders:
        scratch.mkdir(parents=True, exist_ok=True)
        for label, job, candidate, options in jobs(scratch):
            if word in label:
                model, calib = folder / "model.onnx", folder / "calib"
                times = both_ways(job, model, *candidate, calib=calib, **options)
                print(f"{folder.name}: {label}: {times}", flush=True)
    module = {"weights": DIGITS / "weights.safetensors", "calib": DIGITS / "test"}
    for job, more in (("scan", {}), ("gradients", {"loss": f"{DIGITS}/loss.py:cross_entropy"})):
        if word in job:
            times = both_ways(job, f"{DIGITS}/model.py:build", **module, **more)
            print(f"digits as a module: {job}: {times}")
    if word in "reports":
        for suffix, render in WRITERS.items():
            print(f"minilm: report {suffix}: {seconds(render, result):.2f}")
    for name, inputs, options in readers(scratch) if word in "readers" else ():
        print(f"reading {name}: {seconds(read_all, scratch / name, inputs, options):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
