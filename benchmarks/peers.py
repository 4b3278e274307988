"""Run precaudit and its peers side by side as whole processes, and have the referee judge them.

Each folder has a model.onnx, and a calib/ and a holdout/ of .npz batches. All the timing comes
before any judging. Files and figures stay in the results folder, so a run can be resumed.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from process import measure
from referee import judge

TOOLS = ("precaudit", "autocast", "autocast-32768", "search", "ort")


def command(tool, peer, model, calib, output):
    if tool == "precaudit":
        return [sys.executable, "-m", tool, "scan", model, "--calib", calib, "--output", output]
    if not tool.startswith("autocast"):
        return [peer, Path(__file__).with_name("converters.py"), tool, model, calib, output]
    paths = ["--onnx_path", model, "--calibration_data", calib, "--output_path", output]
    threshold = ["--data_max", "32768"] if tool.endswith("32768") else []
    return [peer, "-m", "modelopt.onnx.autocast", "--keep_io_types", *paths, *threshold]


def remembered(path, work):
    if not path.exists():
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def run(given, folder, tool):
    mixed = given.results / f"{folder.name}.{tool}.onnx"
    line = command(tool, given.peer, folder / "model.onnx", folder / "calib", mixed)
    usage = remembered(mixed.with_suffix(".usage"), lambda: measure(line, given.limit)._asdict())
    return mixed, usage


def verdict(given, folder, mixed):
    def judged():
        try:
            return judge(folder / "model.onnx", mixed, folder / "holdout", batches=given.batches)
        except Exception as error:  # a peer's file may be invalid in any way
            return {"invalid": str(error)}

    found = remembered(mixed.with_suffix(".verdict"), judged)
    if "invalid" in found:
        return "invalid file | |"
    error = "NaN" if found["error"] is None else f"{100 * found['error']:.3g}%"
    return f"{error} | {found['fp32_mac_share']:.0%} | {found['modelled_speedup']:.2f}x"


def main(given):
    given.results.mkdir(parents=True, exist_ok=True)
    runs = {(f, tool): run(given, f, tool) for f in given.folders for tool in given.tools}
    print("| Model | Tool | Seconds | GB | Error | FP32 MACs | Speed-up |\n" + "|---" * 7 + "|")
    for (folder, tool), (mixed, usage) in runs.items():
        result = f"{usage['failure'] or ''} | |"
        if given.batches and not usage["failure"]:
            result = verdict(given, folder, mixed)
        costs = f"{usage['seconds']:.1f} | {usage['gigabytes']:.2f}"
        print(f"| {folder.name} | {tool} | {costs} | {result} |", flush=True)
    if {*TOOLS[:2]} <= {*given.tools}:
        pairs = [[runs[folder, tool][1] for tool in TOOLS[:2]] for folder in given.folders]
        pairs = [(a, b) for a, b in pairs if not (a["failure"] or b["failure"])]
        for figure in ("seconds", "gigabytes") if pairs else ():
            ratio = statistics.geometric_mean(a[figure] / b[figure] for a, b in pairs)
            print(f"Our {figure} over AutoCast's, geometric mean of {len(pairs)}: {ratio:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python with nvidia-modelopt[onnx] and onnxconverter-common")
    parser.add_argument("results", type=Path)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--limit", type=float, default=3600, help="seconds for one process")
    parser.add_argument("--batches", type=int, default=8, help="how many held-out ones to judge")
    main(parser.parse_args())
