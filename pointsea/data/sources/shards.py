"""Reads HDF5 shards as PointNet packed them. ModelNet, ShapeNetPart and ScanObjectNN all come in this form."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np

from pointsea.data.about import About
from pointsea.data.files.cloud import Cloud, Column
from pointsea.data.files.names import NORMALS
from pointsea.data.files.read import read_lines, reading
from pointsea.data.prepare import farthest_rows, into_unit_sphere, scale_of
from pointsea.data.source import Sample, Source, Split


def _id_file(shard: Path) -> Path:
    """Return the file that may hold the names of a shard's shapes."""
    return shard.with_name(re.sub(r"_?(\d+)$", r"_\1", shard.stem) + "_id2file.json")


def _read_arrays(shard: Path, keys: list[str]) -> dict[str, Column]:
    """Return a shard's arrays by their keys. Only `normal` may be missing."""
    import h5py

    with reading(shard), h5py.File(shard, "r") as file:
        return {key: file[key][()] for key in keys if key != "normal" or key in file}


def _read_shard(shard: Path, split: Split, point_label_key: str | None) -> Iterator[Sample]:
    """Yield a shard's shapes in the unit sphere, each with its points in farthest-point order."""
    arrays = _read_arrays(shard, ["data", "label", "normal", *filter(None, [point_label_key])])
    normals, targets = arrays.get("normal"), arrays[point_label_key] if point_label_key else None
    with reading(shard):
        clouds, labels = arrays["data"].astype(np.float32), arrays["label"].reshape(-1)
        if clouds.ndim != 3 or clouds.shape[1] == 0 or clouds.shape[2] != 3:
            raise ValueError(f"its data is {clouds.shape}, not [shapes, points, 3]")
        if _id_file(shard).exists():
            names = [PureWindowsPath(name).stem for name in json.loads(_id_file(shard).read_bytes())]
        else:
            names = [f"{split}-{hashlib.sha256(cloud.tobytes()).hexdigest()[:12]}" for cloud in clouds]
        if not len(clouds) == len(labels) == len(names):
            raise ValueError(f"it has {len(clouds)} shapes, {len(labels)} labels and {len(names)} names")
        for array, shape in ((normals, clouds.shape), (targets, clouds.shape[:2])):
            if array is not None and array.shape != shape:
                raise ValueError(f"its normals or point labels do not match its data, which is {clouds.shape}")
        if (labels != labels.round()).any():
            raise ValueError("its labels are not whole numbers")
    for number, (xyz, order) in enumerate(zip(clouds, farthest_rows(clouds, clouds.shape[1]), strict=True)):
        is_normalised = abs(np.linalg.norm(xyz, axis=1).max() - 1) < 0.1 and np.linalg.norm(xyz.mean(0)) < 0.1
        points = xyz if is_normalised or not np.isfinite(xyz).all() else into_unit_sphere(xyz)
        scale = None if points is xyz else scale_of(Cloud(xyz, {}), points)  # a normalised shape has lost its size
        points, channels = (points, ()) if normals is None else (np.hstack([points, normals[number]]), NORMALS)
        point_labels = None if targets is None else targets[number, order].astype(np.int64)
        yield Sample(names[number], split, points[order], int(labels[number]), point_labels, channels, scale=scale)


class Shards(Source):
    """Reads shards that are listed in train_files.txt and test_files.txt, with the classes in shape_names.txt.

    A shard holds `data` [shapes, points, 3], `label` [shapes], and perhaps `normal` in the shape of `data`.
    """

    list_names: dict[Split, str] = {"train": "train_files.txt", "test": "test_files.txt"}
    point_label_key: str | None = None  # of an array [shapes, points], if the shards have labels for their points

    def recognises(self, folder: Path) -> bool:
        return (folder / self.list_names["train"]).exists()

    def shards(self, folder: Path) -> list[tuple[Path, Split]]:
        """Return each shard with its split. The lists' folders are their authors' own, so only file names count."""
        lines = [(line, split) for split, name in self.list_names.items() for line in read_lines(folder / name)]
        return [(folder / PureWindowsPath(line).name, split) for line, split in lines]

    def files(self, folder: Path) -> list[Path]:
        shards = [shard for shard, _ in self.shards(folder)]
        optional = [folder / "shape_names.txt", *map(_id_file, shards)]
        return [*(folder / name for name in self.list_names.values()), *shards, *filter(Path.exists, optional)]

    def about(self, folder: Path) -> About:
        return About(classes=read_lines(folder / "shape_names.txt"), inputs=[], frame="sphere")

    def count(self, folder: Path) -> int:
        return sum(len(_read_arrays(shard, ["label"])["label"]) for shard, _ in self.shards(folder))

    def samples(self, folder: Path) -> Iterator[Sample]:
        for shard, split in self.shards(folder):
            yield from _read_shard(shard, split, self.point_label_key)
