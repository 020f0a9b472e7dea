"""Checks and times everything on a GPU, with neither Ray nor Optuna. It is sized for under ten minutes.

python -m benchmarks.gpu [--plain PLAIN_SCRIPT] [--modelnet10 FOLDER] [--device cuda]
"""

import argparse
import tempfile
from functools import partial

import torch

import pointsea
from benchmarks.yardstick import measure
from pointsea.ops.clock import median_seconds
from pointsea.ops.conv import conv
from pointsea.ops.cuda import race
from pointsea.ops.sampling import farthest_points
from pointsea.ops.selfcheck import compare_with_reference
from pointsea.process import keep_freed_memory
from pointsea.training.machine import device_name, pick_device

CASES = [
    (3, "max", 32, 9),
    (1, "sum", 19, 5),
    ((("e3",), ("e2",), ("e4",)), "max", 128, 20),
    ((("e1", "e3"),), "mean", 64, 16),
]


def time_conv(backend, device, choice, aggregation, width, k, clouds):
    layer = pointsea.PointSeaConv(width, ["e1"] * choice if isinstance(choice, int) else choice).to(device)
    weights = torch.full((choice, 5), 0.2, device=device, requires_grad=True) if isinstance(choice, int) else choice
    x = torch.randn(1024 * clouds, width, device=device, requires_grad=True)
    graph = pointsea.knn(x, k, tuple(range(0, len(x) + 1, 1024)))
    return median_seconds(
        lambda: conv(x, graph, layer.weight, layer.bias, weights, aggregation, backend).sum().backward(), 5, device
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", help="a plain PyTorch script to time beside `pointsea bench`")
    parser.add_argument("--modelnet10", help="its folder; without it, the training run is on synthetic shapes")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--quick", action="store_true", help="only the smallest cases")
    arguments = parser.parse_args()
    keep_freed_memory()  # as the command line does
    device = pick_device(arguments.device)
    print(device_name(device), flush=True)

    for case in CASES[: 1 if arguments.quick else None]:
        for backend in ("triton" if device.type == "cuda" else "cpu", "pytorch"):
            try:
                error = compare_with_reference(partial(conv, backend=backend), device, *case)
                outcome = f"error {error:.0e}, {1e3 * time_conv(backend, device, *case, arguments.batch):.2f} ms"
            except Exception as failure:  # the rest is still worth the device's time
                outcome = f"FAILED: {failure!r}"
            print(f"{case} {backend}: {outcome}", flush=True)

    with race.recording({}) as verdicts:
        for points, width in ((1024, 3), (1024, 128), (4096, 3)) if device.type == "cuda" else ():
            clouds = torch.randn(arguments.batch, points, width, device=device)
            pointsea.knn(clouds.flatten(0, 1), 20, tuple(range(0, arguments.batch * points + 1, points)))
            farthest_points(clouds[..., :3], points // 4)
    for name, verdict in verdicts.items():
        print(f"{name}: {verdict}", flush=True)

    for job in ["infer"] if arguments.quick else ["search", "retrain", "infer"]:
        options = [job, f"--device={arguments.device}", "--steps=3", f"--batch={arguments.batch}"]
        if arguments.plain:
            print("plain", measure(arguments.plain, *options), flush=True)
        for choice in ("--precision=fp32", "--precision=auto", "--set=cuda_graphs=true"):
            print(choice, measure("-m", "pointsea", "bench", *options, "--json", choice), flush=True)
    if device.type == "cuda":
        print(
            "the paper's batch",
            measure("-m", "pointsea", "bench", "retrain", "--json", f"--device={device}", "--batch=128"),
            flush=True,
        )
        pids = "retrain", "--json", f"--device={device}", "--batch=16", "--set=method=pids"
        print("PIDS", measure("-m", "pointsea", "bench", *pids), flush=True)

    with tempfile.TemporaryDirectory() as out:
        dataset, epochs = "modelnet10" if arguments.modelnet10 else "shapes", 1 if arguments.quick else 4
        short = {"search.epochs": 1, "search.finalists": 4, "search.heat_steps": 4 * epochs, "retrain.epochs": epochs}
        done = pointsea.train(
            dataset, out, data=arguments.modelnet10, preset="fast", overrides=short, device=arguments.device, quiet=True
        )
    print(
        done.trials[["dataset", "synthetic", "val_score", "search_seconds", "retrain_seconds"]].to_string(index=False)
    )


if __name__ == "__main__":
    main()
