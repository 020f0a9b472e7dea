"""HDF5 shards as PointNet packed them, which ModelNet, ShapeNetPart and ScanObjectNN all come in."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import h5py
import numpy as np
import torch

from pointsea.data.about import About
from pointsea.data.files.cloud import NORMALS
from pointsea.data.files.read import read_lines, reading
from pointsea.data.prepare import into_unit_sphere
from pointsea.data.source import Sample, Source, Split
from pointsea.ops.sampling import farthest_points

_SPLITS: tuple[Split, ...] = ("train", "test")


def listed_shards(listing: Path) -> list[Path]:
    # The lists' folders are relative to wherever their authors ran, so only the file name counts.
    return [listing.with_name(PureWindowsPath(line).name) for line in read_lines(listing)]


def shard_files(shards: list[Path]) -> list[Path]:
    return [*shards, *filter(Path.exists, map(_id_file, shards))]


def count_shapes(shards: list[Path]) -> int:
    total = 0
    for shard in shards:
        with reading(shard), h5py.File(shard, "r") as file:
            total += len(file["label"])
    return total


def _id_file(shard: Path) -> Path:
    return shard.with_name(re.sub(r"_?(\d+)$", r"_\1", shard.stem) + "_id2file.json")


def read_shard(shard: Path, split: Split, parts: str | None = None) -> Iterator[Sample]:
    """`parts` is the key of a label a point."""
    with reading(shard):
        with h5py.File(shard, "r") as file:
            clouds, labels = file["data"][()].astype(np.float32), file["label"][()].reshape(-1)
            normals, targets = file["normal"][()] if "normal" in file else None, file[parts][()] if parts else None
        if clouds.ndim != 3 or clouds.shape[1] == 0 or clouds.shape[2] != 3:
            raise ValueError(f"its data is {clouds.shape}, not [shapes, points, 3]")
        if _id_file(shard).exists():
            names = [PureWindowsPath(name).stem for name in json.loads(_id_file(shard).read_bytes())]
        else:
            names = [f"{split}-{hashlib.sha256(cloud.tobytes()).hexdigest()[:12]}" for cloud in clouds]
        if not len(clouds) == len(labels) == len(names):
            raise ValueError(f"it has {len(clouds)} shapes, {len(labels)} labels and {len(names)} names")
        if (normals is not None and normals.shape != clouds.shape) or (
            targets is not None and targets.shape != clouds.shape[:2]
        ):
            raise ValueError(f"its normals or point labels do not match its data, which is {clouds.shape}")
        if (labels != labels.round()).any():
            raise ValueError("its labels are not whole numbers")
    orders = farthest_points(torch.from_numpy(clouds), clouds.shape[1]).numpy()
    for number, (name, xyz, order) in enumerate(zip(names, clouds, orders, strict=True)):
        is_normalised = abs(np.linalg.norm(xyz, axis=1).max() - 1) < 0.1 and np.linalg.norm(xyz.mean(0)) < 0.1
        points = xyz if is_normalised or not np.isfinite(xyz).all() else into_unit_sphere(xyz)
        points = points if normals is None else np.concatenate([points, normals[number]], 1)
        own = None if targets is None else targets[number, order].astype(np.int64)
        yield Sample(name, split, points[order], int(labels[number]), own, () if normals is None else NORMALS)


class Shards(Source):
    """Classes in shape_names.txt, and shards listed in train_files.txt and test_files.txt."""

    def recognises(self, folder: Path) -> bool:
        return (folder / "train_files.txt").exists()

    def _shards(self, folder: Path) -> list[tuple[Path, Split]]:
        return [(shard, split) for split in _SPLITS for shard in listed_shards(folder / f"{split}_files.txt")]

    def files(self, folder: Path) -> list[Path]:
        lists = [folder / name for name in ("train_files.txt", "test_files.txt", "shape_names.txt")]
        return lists + shard_files([shard for shard, _ in self._shards(folder)])

    def about(self, folder: Path) -> About:
        return About(classes=read_lines(folder / "shape_names.txt"), inputs=[], frame="sphere")

    def count(self, folder: Path) -> int:
        return count_shapes([shard for shard, _ in self._shards(folder)])

    def samples(self, folder: Path) -> Iterator[Sample]:
        for shard, split in self._shards(folder):
            yield from read_shard(shard, split)
