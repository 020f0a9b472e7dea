"""The augmentation that depends on what the data is, and not on the task: rotation, mirror images and jitter."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pointsea.data.batch import Batch, rotation_matrices
from pointsea.data.files.cloud import Floats
from pointsea.settings import Rotation


def random_rotations(rotation: Rotation, count: int, up: int, random: np.random.Generator) -> Floats:
    """Return `count` rotation matrices, [count, 3, 3], drawn uniformly from all of one kind.

    Args:
        rotation: `none` for the identity, `upright` for rotations about the vertical, or `any`.
        count: How many to draw.
        up: The index of the vertical axis.
        random: The generator to draw from.
    """
    if rotation == "none":
        return np.tile(np.eye(3), (count, 1, 1))
    if rotation == "upright":
        return rotation_matrices(random.uniform(0, 2 * np.pi, count), up)
    from scipy.spatial.transform import Rotation as Rotations  # it loads slowly, and most trainings do without

    return np.asarray(Rotations.from_quat(random.standard_normal((count, 4))).as_matrix())


def jittered(batch: Batch, deviation: float, random: np.random.Generator) -> Batch:
    """Return a batch on the CPU with Gaussian noise of this standard deviation added to its coordinates."""
    points = batch.points.clone()
    points[:, :3] += torch.from_numpy(deviation * random.standard_normal((len(points), 3), np.float32))
    return replace(batch, points=points)


@dataclass(frozen=True)
class Variation:
    """The ways in which a cloud may vary and still be the same thing. Normals turn and are mirrored with it.

    Attributes:
        rotation: The orientations that clouds come in: `none`, `upright` or `any`.
        mirror: Whether a cloud's mirror image has the same labels.
        jitter: The standard deviation of the noise on coordinates, in the units of the network's input.
    """

    rotation: Rotation = "none"
    mirror: bool = False
    jitter: float = 0.0

    def turned(self, batch: Batch, up: int, random: np.random.Generator) -> Batch:
        """Return each cloud in a random orientation. `up` is the index of the vertical axis, which is never x."""
        if self.rotation == "none" and not self.mirror:
            return batch
        signs = random.choice([-1, 1], (len(batch), 1)) if self.mirror else 1
        matrices = random_rotations(self.rotation, len(batch), up, random)
        matrices[:, :, 0] *= signs
        return batch.transformed(matrices)
