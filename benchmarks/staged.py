"""Times the steps of the preset `fast` on one thread, with each kind of block and with each optimiser.

python -m benchmarks.staged [--quick]
"""

import argparse

import torch

from pointsea.diagnostics.step_timing import random_problem, time_step
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.training.machine import prepare_process

GATHER_MAX = POINTSEANET.named_genotypes["gather-max"]
SEARCHED = {"blocks": ["conv0", "conv0", "mlp"], "convs": [{"pairs": ["e3", "e2", "e3"]}]}
CASES = {
    "gather-max": ("retrain", GATHER_MAX, {}),
    "gather-max, with AdamW": ("retrain", GATHER_MAX, {"retrain.optimizer": "adamw"}),
    "e3 e2 e3": ("retrain", SEARCHED, {}),
    "e3 e2 e3, no bottleneck": ("retrain", SEARCHED, {"retrain.bottleneck": 1}),
    "e3 e2 e3, no moments": ("retrain", SEARCHED, {"retrain.moments": False}),
    "e3 e2 e3, no overlap": ("retrain", SEARCHED, {"retrain.overlap": 0}),
    "e3 e2 e3, aligned": ("retrain", SEARCHED, {"align": True}),
    "e3 e2 e3, inference": ("infer", SEARCHED, {}),
    "supernet": ("search", None, {}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="time one step of two clouds")
    quick = parser.parse_args().quick
    prepare_process(1)
    for task in ("classification", "parts"):
        preset = POINTSEANET.presets["fast"] | POINTSEANET.task_presets.get(("fast", task), {}) | {"task": task}
        preset |= {"search.batch": 2, "retrain.batch": 2} if quick else {}
        for name, (job, genotype, changes) in CASES.items():
            settings = POINTSEANET.settings.from_flat(preset | changes)
            problem = random_problem(settings, job, torch.device("cpu"))
            timing = time_step(job, settings, genotype, problem, steps=1 if quick else 20)
            print(f"{task:15} {name:25} {1000 * timing['seconds']:7.1f} ms for {timing['batch']} clouds", flush=True)


if __name__ == "__main__":
    main()
