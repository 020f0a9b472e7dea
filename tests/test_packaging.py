import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pandas as pd
import pytest

from tests.helpers import ROOT, TINY, python, write_spec

SOURCES = {"pointsea": "pointsea", "tune": "pointsea/tune", "analysis": "pointsea/analysis"}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("pointsea", ("ray", "optuna", "pointsea.tune", "pointsea.analysis")),
        ("pointsea/records", ("torch",)),
        ("analysis", ("torch", "ray", "optuna", "pointsea.tune", "pointsea.training")),
        ("tune", ("pointsea.analysis",)),
    ],
)
def test_import_rules(folder, forbidden):
    files = [file for file in (ROOT / folder).rglob("*.py") if file.parent.name not in ("api", "cli")]
    assert files
    assert not [
        (file, name)
        for file in files
        for name in imports(file)
        if f"{name}.".startswith(tuple(f"{f}." for f in forbidden))
    ]


def test_help_imports_nothing_heavy():
    code = "import sys, pointsea.cli.main as cli; cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    assert not {"torch", "ray", "numpy", "pandas", "pyarrow", "pydantic"} & set(python(code).split())


def test_one_trial_needs_neither_ray_nor_optuna(clouds, tmp_path):
    code = "import sys; sys.modules.update(ray=None, optuna=None); import pointsea\n"
    code += f"print(pointsea.train('c', sys.argv[1], data=sys.argv[2], overrides={TINY}).counts)"
    assert "'complete': 1" in python(code, tmp_path, clouds)


PLUGIN = """
import numpy as np, torch
from pointsea.data.about import About
from pointsea.data.framing import Subsets
from pointsea.data.source import Sample, Source
from pointsea.tasks.task import Output, Task

class Slabs(Source):
    needs_folder, synthetic = False, True
    def files(self, folder): return []
    def about(self, folder): return About(task="sides")
    def samples(self, folder):
        for n, split in enumerate(["train"] * 32 + ["val", "test"] * 4):
            points = np.random.default_rng(n).normal(size=(8 + n % 9, 4))
            yield Sample(f"slab{n}", split, points, targets=(points[:, 1] > 0).astype(int))

class Sides(Task):
    metrics, framing = {"error": "min"}, Subsets
    def output(self, hidden): return Output(hidden, 2)
    def loss(self, outputs, batch, recipe): return torch.nn.functional.cross_entropy(outputs, batch.targets)
    def augment(self, batch, random, voting=False): return batch
    def count(self, predictions, batch):
        return np.array([(predictions.argmax(-1) != batch.targets).sum().item(), len(predictions)])
    def scores(self, counts): return {"error": float(counts[0] / counts[1])}

SLABS = Slabs()
"""


def test_the_wheel_runs_outside_the_checkout_with_a_users_own_task_and_dataset(tmp_path):
    source, site = (
        tmp_path / "source",
        tmp_path / "venv" / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages",
    )
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "runs", "tests", "__pycache__", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source], check=True, capture_output=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {
        f"{package}/{file.relative_to(source / folder)}"
        for folder, package in SOURCES.items()
        for file in (source / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }

    # The dependencies come from the tests' environment, and pointsea from the wheel alone.
    venv.create(tmp_path / "venv")
    install = [
        "-m",
        "pip",
        "--python",
        tmp_path / "venv" / "bin" / "python",
        "install",
        "--no-deps",
        "--no-index",
        wheel,
    ]
    subprocess.run([sys.executable, *install], check=True, capture_output=True)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (site / "slabs.py").write_text(PLUGIN)
    (plugin := site / "slabs-1.dist-info").mkdir()
    (plugin / "METADATA").write_text("Name: slabs\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text(
        "[pointsea.datasets]\nslabs = slabs:SLABS\n[pointsea.tasks]\nsides = slabs:Sides\n"
    )

    (work := tmp_path / "work").mkdir()
    for name in ("tune.py", "analysis.py"):
        (work / name).write_text("raise SystemExit('this is the script of a user')")
    spec = write_spec(work / "spec.yaml", {"datasets": ["slabs"], "settings": TINY | {"retrain.epochs": 20}})
    command = [tmp_path / "venv" / "bin" / "python", "-m", "pointsea", "sweep", spec, "--out", "out"]
    subprocess.run(
        command, cwd=work, env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"}, check=True
    )
    (row,) = pd.read_parquet(work / "out" / "tables" / "trials.parquet").to_dict("records")
    assert (row["task"], row["metric"], row["synthetic"], row["test_score"] < 0.2) == ("sides", "error", True, True)
    assert list(site.rglob("conv_kernel*.nbi"))  # the workers compiled, and cached, the wheel's own kernels
