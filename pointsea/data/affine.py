"""Applies an affine map for each cloud to three columns of a packed batch.

Every training step does this, and PyTorch is slow on rows of three numbers, so the CPU has a kernel for it.
"""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pointsea.data.files.cloud import Floats, Ids
from pointsea.ops.cpu.launch import is_fusable, serial_kernel
from pointsea.ops.device import to_device
from pointsea.ops.graph import Offsets

_SHORTEST = np.float32(1e-12)  # as in `F.normalize`, so that a zero vector stays zero


@serial_kernel
def _map_rows(rows: NDArray[np.float32], column: int, offsets: Ids, maps: NDArray[np.float32], unit: bool) -> None:
    for cloud in range(len(maps)):
        (xx, xy, xz, x0), (yx, yy, yz, y0), (zx, zy, zz, z0) = maps[cloud]
        for row in rows[offsets[cloud] : offsets[cloud + 1], column:]:
            x, y, z = row[0], row[1], row[2]
            x, y, z = xx * x + xy * y + xz * z + x0, yx * x + yy * y + yz * z + y0, zx * x + zy * y + zz * z + z0
            if unit:
                length = max(np.sqrt(x * x + y * y + z * z), _SHORTEST)
                x, y, z = x / length, y / length, z / length
            row[0], row[1], row[2] = x, y, z


def map_columns(
    rows: Tensor, column: int, offsets: Offsets, matrices: Floats, shifts: Floats | None = None, unit: bool = False
) -> None:
    """Replace, in place, the vector in three columns of each row by its image under its cloud's map.

    Args:
        rows: The rows of all clouds, [N, channels], on any device.
        column: The first of the three columns.
        offsets: Where each of the B clouds starts, and then N.
        matrices: What each cloud's vectors are multiplied by, [B, 3, 3].
        shifts: What is then added to them, [B, 3].
        unit: Whether the results are then scaled to length 1.

    Raises:
        ValueError: The shapes do not agree.
    """
    if offsets[-1] != len(rows) or column + 3 > rows.shape[1]:  # the kernel checks no bounds
        raise ValueError(f"rows of shape {list(rows.shape)} are not {offsets[-1]} with a vector at column {column}")
    maps = np.zeros((len(offsets) - 1, 3, 4), np.float32)
    maps[..., :3], maps[..., 3] = matrices, 0 if shifts is None else shifts
    if is_fusable(rows) and not rows.requires_grad:
        _map_rows(rows.numpy(), column, np.array(offsets), maps, unit)
        return
    by_row = to_device(np.repeat(maps, np.diff(offsets), 0), rows.device)
    images = (by_row[..., :3] * rows[:, None, column : column + 3]).sum(-1) + by_row[..., 3]
    rows[:, column : column + 3] = F.normalize(images) if unit else images
