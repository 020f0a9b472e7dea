"""Times the heights above the local ground, for the voxels of a folder's largest scene and of copies beside it.

python -m benchmarks.ground FOLDER [--copies 12]
"""

import argparse
import time

import numpy as np

from pointsea.data.ground import ground_channels
from pointsea.data.scene_index import index_points
from pointsea.data.sources.cache import load_dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--copies", type=int, default=1)
    arguments = parser.parse_args()
    dataset = load_dataset("own", arguments.folder)
    scan, voxel, up = dataset.xyz(dataset.sizes.argmax()), dataset.about.voxel, dataset.about.up_column
    shifts = np.outer(np.arange(arguments.copies), (np.ptp(scan[:, 0]), 0, 0))
    xyz = np.concatenate([scan + shift for shift in shifts], dtype=np.float32)
    voxels = xyz[index_points(xyz, voxel)[0].rows]
    ground_channels(voxels[:100], voxel, up)  # this compiles the kernels
    started = time.process_time()
    ground_channels(voxels, voxel, up)
    print(f"{len(xyz):,} points in {len(voxels):,} voxels: {time.process_time() - started:.1f} s of CPU")


if __name__ == "__main__":
    main()
