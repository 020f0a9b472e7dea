"""A small dataset in which one class is rare."""

import numpy as np


def write_uneven(folder, balls=40, rods=10, seed=0):
    """Write a folder of balls and one of rods."""
    random = np.random.default_rng(seed)
    for kind, count, shape in (("ball", balls, (1, 1, 1)), ("rod", rods, (0.1, 0.1, 1))):
        for number in range(count):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            np.save(folder / kind / f"{kind}{seed}_{number}.npy", random.normal(size=(32, 3)) * shape)
    return folder
