"""Times reading, preparing, predicting, embedding and exporting, on small and large generated inputs.

    python -m benchmarks.files [readers] [folders] [scene] [onnx] [steps]

The models have the size of the `cpu` presets, and are trained for one short epoch.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import torch
import trimesh
from pypcd4 import Encoding, PointCloud

import pointsea
from pointsea.data.files.cloud import Cloud
from pointsea.data.files.names import COLOURS
from pointsea.data.files.write import cloud_bytes
from pointsea.data.sources.furniture import furnish_room
from pointsea.ops.clock import median_seconds
from pointsea.process import keep_freed_memory

CPU = torch.device("cpu")
PEAK = """
import atexit, sys
from pointsea.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""


def command(*arguments):
    """Run a pointsea command in a new process, and return its seconds and its peak memory as text."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", PEAK, *map(str, arguments)], check=True, capture_output=True, text=True
    )
    return f"{time.perf_counter() - started:.1f} s, {int(done.stderr.split()[-1]) / 1024:,.0f} MiB"


def model_for(dataset, scratch):
    """Train a model on a generated dataset for one short epoch, and return its folder."""
    short = {"retrain.epochs": 1, "retrain.subset": 0.1, "retrain.votes": 1}
    pointsea.train(dataset, scratch / dataset, genotype="fixed", overrides=short, quiet=True)
    return scratch / dataset


def cpu_milliseconds(read, file):
    """Return the median CPU time of reading a file, summed over all threads."""
    times = []
    for _ in range(7):
        gc.collect()  # trimesh's objects hold their memory until then, which would slow the next run
        started = time.process_time()
        read(file)
        times.append(1e3 * (time.process_time() - started))
    return statistics.median(times)


def reader_cases(count):
    """Return, for each file's name, how to write it with about `count` points, and the library and call to compare."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((count, 3)).round(6) * 100, columns=list("xyz"))
    named = table.assign(label=random.choice(["ground", "roof", "tree"], count))
    cloud, mesh = Cloud(table.to_numpy(), {}), trimesh.creation.icosphere(4 if count < 10**4 else 7)
    pcd, unprocessed = PointCloud.from_xyz_points(cloud.xyz), partial(trimesh.load, process=False)
    return {
        "plain.xyz": (lambda file: np.savetxt(file, table, "%.6f"), "numpy", np.loadtxt),
        "aligned.txt": (lambda file: np.savetxt(file, table, "%12.6f", newline="\r\n"), "numpy", np.loadtxt),
        "header.csv": (lambda file: table.to_csv(file, index=False), "pandas", pd.read_csv),
        "names.csv": (lambda file: named.to_csv(file, index=False), "pandas", pd.read_csv),
        "binary.ply": (lambda file: file.write_bytes(cloud_bytes(cloud, "ply")), "trimesh", trimesh.load),
        "text.ply": (partial(trimesh.PointCloud(cloud.xyz).export, encoding="ascii"), "trimesh", trimesh.load),
        "a.laz": (lambda file: file.write_bytes(cloud_bytes(cloud, "laz")), "laspy", lambda file: laspy.read(file).xyz),
        "text.pcd": (lambda file: pcd.save(file, Encoding.ASCII), "pypcd4", PointCloud.from_path),
        "mesh.ply": (mesh.export, "trimesh", unprocessed),
        **{f"mesh.{suffix}": (mesh.export, "trimesh", trimesh.load) for suffix in ("off", "obj", "stl")},
    }


def readers(scratch, cases):
    """Compare `read_cloud` with the usual library for each format, by CPU time."""
    print("| File | Points | read_cloud | Peer | Its time | Speed-up |\n" + "|---" * 6 + "|")
    for count in (2000, 1_000_000)[cases]:
        for name, (write, library, peer) in reader_cases(count).items():
            write(file := scratch / name)
            ours, theirs = cpu_milliseconds(pointsea.read_cloud, file), cpu_milliseconds(peer, file)
            times = f"{ours:.1f} ms | {library} | {theirs:.1f} ms | {theirs / ours:.1f}x"
            print(f"| {name} | {len(pointsea.read_cloud(file).xyz):,} | {times} |", flush=True)
    print(f"data inspect, {count:,} points:", command("data", "inspect", scratch / "plain.xyz"))


def folders(scratch, cases):
    """Time preparing, predicting and embedding a folder of small files."""
    model, random = model_for("shapes", scratch), np.random.default_rng(0)
    for count in (10, 1000)[cases]:
        for number in range(count):
            (folder := scratch / str(count) / f"kind{number % 5}").mkdir(parents=True, exist_ok=True)
            np.savetxt(folder / f"{number}.xyz", random.normal(size=(2048, 3)), "%.6f")
        folder, loaded = scratch / str(count), pointsea.load_model(model)
        print(f"{count} files of 2,048 points: preparing", command("data", "inspect", folder))
        print(
            "  predict",
            command("predict", model, folder),
            "| embed",
            command("embed", model, folder, "--out", scratch / "a.npz"),
        )
        print(
            f"  in Python {median_seconds(lambda m=loaded, f=folder: pointsea.predict(m, f), 1, CPU):.2f} s", flush=True
        )


def scene(scratch, cases):
    """Time predicting one LAS file of furnished rooms side by side."""
    model, random = model_for("rooms", scratch), np.random.RandomState(0)
    for rooms in (1, 50)[cases]:
        rows = np.concatenate(
            [
                points + np.array([n % 7 * 6, n // 7 * 5, 0, 0, 0, 0])
                for n in range(rooms)
                for points in furnish_room(random, 100_000).values()
            ]
        )
        fields = dict(zip(COLOURS, rows[:, 3:].T, strict=True))
        (scratch / "scene.las").write_bytes(cloud_bytes(Cloud(rows[:, :3], fields), "las"))
        print(
            f"predict, {len(rows):,} points, LAS to LAS:",
            command("predict", model, scratch / "scene.las", "--out", scratch / "out"),
            flush=True,
        )


def onnx(scratch, cases):
    """Time the ONNX export, and compare ONNX Runtime with pointsea on the exported model."""
    import onnxruntime

    folder = model_for("shapes", scratch)
    print("onnx:", command("onnx", folder, "--out", scratch / "a.onnx"))
    model, session = pointsea.load_model(folder), onnxruntime.InferenceSession(scratch / "a.onnx")
    for shape in ((1, 128, 3), (32, 128, 3), (4, 2048, 3))[cases]:
        clouds = torch.randn(shape)
        theirs = median_seconds(lambda x=clouds: session.run(None, {"clouds": x.numpy()}), 9, CPU)
        ours = median_seconds(torch.inference_mode()(lambda x=clouds: model(x)), 9, CPU)
        print(f"  {shape}: ONNX Runtime {1e3 * theirs:.1f} ms, pointsea {1e3 * ours:.1f} ms", flush=True)


def steps(_, cases):
    """Time a step of each job for the tasks other than classification."""
    for task in ("retrieval", "parts", "scenes", "normals")[cases]:
        timings = {
            job: pointsea.bench(job, batch=8, overrides={"preset": "cpu", "task": task})
            for job in ("search", "retrain", "infer")
        }
        print(
            f"{task}, batch 8:",
            ", ".join(f"{job} {1e3 * timing['seconds']:.0f} ms" for job, timing in timings.items()),
            flush=True,
        )


def main():
    parts = {part.__name__: part for part in (readers, folders, scene, onnx, steps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--quick", action="store_true", help="only the smallest cases")
    arguments = parser.parse_args()
    keep_freed_memory()  # as the command line does
    gc.freeze()  # or each collection between two timings would scan all that the imports have made
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POINTSEA_CACHE"] = f"{scratch}/cache"
        for name in arguments.parts:
            parts[name](Path(scratch), slice(1 if arguments.quick else None))


if __name__ == "__main__":
    main()
