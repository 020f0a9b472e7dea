"""Runs the commands of the README and the docs as they are written, with options added that make them brief."""

import json
import os
import re
import shlex
import shutil
import subprocess

import h5py
import numpy as np
import pytest

import pointsea
from tests.documented import PAGES, commands, fenced, page
from tests.helpers import ROOT, TINY, python, write_classes, write_hdf5

pytestmark = [pytest.mark.commands, pytest.mark.timeout(600)]

# Those that need more than a folder, by what runs them.
ELSEWHERE = {
    r"make (install|lint|test|test-slow|test-docs)|source \.venv/bin/activate|pip install '\.\[\w+\]'": ".ci/run",
    r"pip install (\.|\./my-package)|pointsea train slabs .*": "tests/integration/test_packaging.py",
    r"python -m docs\.make_api": "tests/docs/test_docs.py",
    r"(aws|sbatch) .*": "tests/integration/test_cluster_files.py",
    r"ray .*|(cluster|out)=\S+|python -m tests\.ray_up": "tests/ray_up.py",
    r"python -m tests\.(faults|main_job .*)": "tests/tune/test_sweeps.py",
    r"pointsea train .* --minutes .*": "tests/tune/test_going_on.py",
    r"pointsea auto .*": "tests/tune/test_auto.py",
    r"python -m benchmarks\.(replay|auto_live).*": "tests/tune/test_replay.py",
    r"python -m benchmarks\.kernels": "tests/ops/test_conv_triton.py",
}
BRIEF = {"search.epochs": 1, "retrain.epochs": 1, "retrain.votes": 1, "search.subset": 0.5}
BRIEF_SEARCH = {
    "pointseanet": {"search.heat_steps": 1},
    "pids": {"search.samples": 10, "search.cost_samples": 16, "search.predictor_epochs": 2}
    | {"search.evolution_steps": 8, "search.finalists": 1},
}
SAMPLED = ("quickstart", "modelnet10-cpu")
WITHOUT_HEATS = ("table8", "table9", "controls", "controls-staged", "modelnet10-cpu", "shapenetpart", "semantickitti")
BRIEF_BENCHMARKS = {
    "yardstick": "--jobs infer --rounds 1 --batch 2 --steps 1",
    "sizes": "--quick",
    "operators": "--quick",
    "files": "--quick",
    "pids": "--quick --rounds 1",
    "orchestration": "--epochs 1 --quick",
    "large_folders": "--trials 8 --grids 2000",
    "gpu": "--quick --device cpu --batch 2",
    "simulated_steps": "--quick",
    "scene_feed": "--scenes 2 --step-seconds 0",
    "ground": "--copies 1",
    "halving": "--configs 5",
    "folds": "--files 200",
    "fold_tables": "--trials 10 --clouds 50",
    "balance": "--seeds 1 --balance weights --set retrain.epochs=1 --set retrain.subset=0.1",
    "classes": "--quick",
    "staged": "--quick",
    "fine_tuning": "--epochs 1 --seeds 1",
    "going_on": "--quick",
    "from_python": "--quick",
    "accuracy": "--only modelnet40 --minutes 0.2 --seeds 0 --docs . --set search.finalists=1 --set retrain.votes=1",
}


def benchmark(words):
    return words[2].removeprefix("benchmarks.") if words[0] == "python" else None


def brief(words):
    """Return a command with the options that make it short."""
    if words[0] == "make":
        recipe = subprocess.run([*words, "--dry-run", "--silent"], cwd=ROOT, capture_output=True, text=True).stdout
        words = shlex.split(recipe.splitlines()[-1].removeprefix(".venv/bin/"))
    line = shlex.join(words)
    if words[1] == "bench":
        return [*words, "--batch=2", "--steps=1"]
    if words[1] not in ("sweep", "train", "search"):
        return words + BRIEF_BENCHMARKS.get(benchmark(words), "").split()
    changes = BRIEF | BRIEF_SEARCH["pids" if "pids" in line else "pointseanet"]
    if words[1] == "sweep":
        changes["seeds"] = [0, 1] if "seeds=" in line else [0]
        changes["resources.max_concurrent"] = 1  # each worker takes longer to start than the trials do to run
    if "intra" in line:  # of its 2,025 clouds
        changes |= {"search.subset": 0.05, "retrain.subset": 0.05, "search.points": 32, "retrain.points": 64}
    if words[2] in SAMPLED and "samples=" not in line:
        changes["samples"] = 2
    if words[2] not in WITHOUT_HEATS and "task=" not in line:  # a single heat in place of four or five
        changes.setdefault("search.finalists", 2)
    return words + [f"--set={key}={value}" for key, value in changes.items()]


def scripts():
    """A page's commands build on each other. A benchmark of speed stands alone, and runs once if pages share it."""
    seen = []
    names = [name for name in PAGES if name not in ("tutorial", "api")]  # these have tests of their own
    for name in sorted(names, key=lambda name: name != "results"):  # the longest first, so that no worker ends alone
        here = [words for words in commands(name) if not re.fullmatch("|".join(ELSEWHERE), shlex.join(words))]
        alone = [words for words in here if benchmark(words) in BRIEF_BENCHMARKS]
        yield from (pytest.param([words], id=benchmark(words)) for words in alone if words not in seen)
        seen += alone
        if together := [words for words in here if words not in alone]:
            yield pytest.param(together, id=name)


def lay_out(folder, text, request):
    """Make the folders that the commands' placeholders stand for."""
    for classes in (10, 40):
        for shard in write_hdf5(folder / f"MODELNET{classes}", classes, train=120, test=40).glob("*.h5"):
            with h5py.File(shard, "a") as file:
                file["normal"] = file["data"] / np.linalg.norm(file["data"], axis=-1, keepdims=True)
    shutil.copytree(write_classes(folder / "FOLDER") / "ball", folder / "new-clouds")
    if "MODEL " in f"{text} ":
        pointsea.train("mine", folder / "MODEL", data=folder / "FOLDER", genotype="fixed", overrides=TINY, quiet=True)
    real = {"SHAPENETPART": "shapenetcore_partanno_segmentation_benchmark_v0", "INTRA": "intra", "LIDAR": "lidar_hd"}
    for name in filter(text.__contains__, real):
        (folder / name).symlink_to(request.getfixturevalue("real_data") / real[name])
    if "SEMANTICKITTI" in text:
        thin_out(request.getfixturevalue("real_data") / "semantickitti", folder / "SEMANTICKITTI")


def thin_out(scans, folder):
    """Copy SemanticKITTI's scans and labels with every 16th point, as scoring whole scans takes half a minute."""
    for suffix, width in ((".bin", 4), (".label", 1)):
        for file in scans.rglob(f"*{suffix}"):
            (copy := folder / file.relative_to(scans)).parent.mkdir(parents=True, exist_ok=True)
            np.fromfile(file, np.uint32).reshape(-1, width)[::16].tofile(copy)


def run(script, folder):
    """Run the commands in order, check that each wrote its `--out`, and return what they printed."""
    # Tests run side by side, where threads that spin while they wait would starve each other.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
    printed = python("from tests.docs.runner import main; main()", json.dumps(script), cwd=folder, env=environment)
    assert printed.endswith("finished\n")
    for words in script:
        assert "--out" not in words or (folder / words[words.index("--out") + 1]).exists()
    return printed


@pytest.mark.parametrize("script", list(scripts()))
def test_commands_run(script, tmp_path, request):
    lay_out(tmp_path, " ".join(map(shlex.join, script)), request)
    run(list(map(brief, script)), tmp_path)


def test_the_tutorial_runs_as_written_and_prints_what_it_shows(tmp_path):
    """Numbers differ between machines, so each line that it shows is compared by its words, up to any "..."."""
    script, shown = [], []
    for language, block in fenced(page("tutorial")):
        if language == "yaml":  # its first line is a comment with the file's name
            (tmp_path / block.split()[1]).write_text(block)
        elif language == "python":
            script.append(["python", "-c", block])
        elif language == "sh":
            script += [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]
        else:
            shown += block.splitlines()

    def words(line):
        return re.findall(r"[A-Za-z_]+", line)

    printed = [words(line) for line in run(script, tmp_path).splitlines()]
    assert shown
    for line in shown:
        start, is_cut, _ = line.partition("...")
        expected = words(start)
        assert expected in [each[: len(expected)] if is_cut else each for each in printed], line


def test_what_runs_elsewhere_is_still_documented():
    lines = [shlex.join(words) for name in PAGES for words in commands(name)]
    for pattern, file in ELSEWHERE.items():
        assert (ROOT / file).exists()
        assert any(re.fullmatch(pattern, line) for line in lines), pattern
