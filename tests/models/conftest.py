import pytest

import pointsea
from tests.helpers import TINY, write_classes, write_scenes

EPOCHS = {"classification": 40, "scenes": 12}


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Return a function from a task to the folder of a small model for it, which is trained on first use."""
    folder, done = tmp_path_factory.mktemp("trained"), {}

    def train(task):
        if task not in done:
            data = {"classification": write_classes, "scenes": lambda own: write_scenes(own, "ply")}.get(task)
            small = TINY | {"task": task, "retrain.epochs": EPOCHS.get(task, 5), "retrain.lr": 0.02}
            small |= {} if task == "classification" else {"retrain.points": 64}
            path, done[task] = data and data(folder / f"{task}-data"), folder / task
            pointsea.train(
                "own" if data else "furniture", done[task], genotype="fixed", data=path, overrides=small, quiet=True
            )
        return done[task]

    return train
