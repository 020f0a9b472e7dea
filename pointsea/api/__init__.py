"""Has one typed call for each command. Each imports what it needs when called, so the command line starts fast."""

from pointsea.api.automatic import auto
from pointsea.api.files import embed, inspect, onnx, predict
from pointsea.api.results import export, report, status, tables
from pointsea.api.single import bench, evaluate, retrain, search, train
from pointsea.api.sweeps import doctor, dry_run, resume, sweep

__all__ = [
    "auto",
    "bench",
    "doctor",
    "dry_run",
    "embed",
    "evaluate",
    "export",
    "inspect",
    "onnx",
    "predict",
    "report",
    "resume",
    "retrain",
    "search",
    "status",
    "sweep",
    "tables",
    "train",
]
