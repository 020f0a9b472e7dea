"""Architecture search for point-cloud networks.

Each command of the command line is a function here with the same name, such as `sweep`, `train` and `predict`.
`load_model` opens a trained model, and `PointSeaConv` and `knn` can be used in any PyTorch network.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pointsea.process import random_state_kept

__version__ = "0.1.0"

if TYPE_CHECKING:
    from pointsea.api import *  # noqa: F403
    from pointsea.data.clouds import Clouds
    from pointsea.data.files.read import read_cloud
    from pointsea.errors import InputError, PointseaError
    from pointsea.models.model_file import load_model
    from pointsea.ops.knn import knn
    from pointsea.spaces.pointseanet.conv import PointSeaConv

# ruff: noqa: F405 (ruff does not follow the * above)
__all__ = [
    "Clouds",
    "InputError",
    "PointSeaConv",
    "PointseaError",
    "auto",
    "bench",
    "doctor",
    "dry_run",
    "embed",
    "evaluate",
    "export",
    "inspect",
    "knn",
    "load_model",
    "onnx",
    "predict",
    "read_cloud",
    "report",
    "resume",
    "retrain",
    "search",
    "status",
    "sweep",
    "tables",
    "train",
]

# The module that defines each public name. All other names are in `pointsea.api`.
_MODULES = {
    "Clouds": "data.clouds",
    "InputError": "errors",
    "PointseaError": "errors",
    "PointSeaConv": "spaces.pointseanet.conv",
    "read_cloud": "data.files.read",
    "knn": "ops.knn",
    "load_model": "models.model_file",
}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, because torch takes seconds to import and tables do not need it."""
    if name not in __all__:
        raise AttributeError(f"module 'pointsea' has no attribute {name!r}")
    with random_state_kept():
        value = getattr(import_module(f"pointsea.{_MODULES.get(name, 'api')}"), name)
    if name == "load_model" or name not in _MODULES:
        value = random_state_kept()(value)
        value.__module__ = __name__  # pickle looks for the function there, to send it to a process pool
    return globals().setdefault(name, value)
