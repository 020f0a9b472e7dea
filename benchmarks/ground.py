"""Times the heights above the local ground, for the voxels of a real scan that is laid side by side with itself.

python -m benchmarks.ground FILE --voxel 0.36 [--copies 30]
"""

import argparse
import time

import numpy as np

import pointsea
from pointsea.data.ground import ground_channels
from pointsea.data.scene_index import index_points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--voxel", type=float, required=True)
    parser.add_argument("--copies", type=int, default=1)
    arguments = parser.parse_args()
    scan = pointsea.read_cloud(arguments.file).xyz
    shifts = np.outer(np.arange(arguments.copies), (np.ptp(scan[:, 0]), 0, 0))
    xyz = np.concatenate([scan - scan.mean(0) + shift for shift in shifts], dtype=np.float32)
    voxels = xyz[index_points(xyz, arguments.voxel)[0].rows]
    ground_channels(voxels[:100], arguments.voxel, 2)  # this compiles the kernels
    started = time.process_time()
    ground_channels(voxels, arguments.voxel, 2)
    print(f"{len(xyz):,} points in {len(voxels):,} voxels: {time.process_time() - started:.1f} s of CPU")


if __name__ == "__main__":
    main()
