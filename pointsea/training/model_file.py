"""A model as one safetensors file."""

import torch
from pydantic import ValidationError

from pointsea import registry
from pointsea.data.about import About
from pointsea.errors import InputError, describe
from pointsea.records.schema import FORMAT, check_format
from pointsea.records.store import Location, Store
from pointsea.records.sweep import MANIFEST, MODEL, Sweep
from pointsea.training import tensor_file
from pointsea.training.model import Model


def model_bytes(model: Model) -> bytes:
    facts = {"settings": model.settings.flat(), "genotype": model.genotype, "dataset": model.dataset}
    return tensor_file.dump(
        {"format": FORMAT, **facts, **model.about.model_dump(), "weights": model.network.state_dict()}
    )


def find_model(source: Location, dataset: str | None = None) -> tuple[Location, Sweep | None]:
    """A file itself; a trial folder's; or a sweep's best config's for its first seed, as the luckiest would flatter."""
    store = Store(source)
    if store.read(MANIFEST) is None:
        if not store.is_folder():
            return source, None
        inside = [name for name in store.names() if name.rpartition("/")[2] == MODEL and name.count("/") < 2]
        if not inside:
            raise InputError(f"{source} is no sweep folder, and holds no {MODEL}")
        return store.where(inside[-1]), None
    sweep = Sweep(source)
    if (config := sweep.best()) is None:
        raise InputError(f"{store.location} has no complete config with a validation score: give a model file")
    trials = sweep.trials_of(config)
    trial = next((trial for trial in trials if trial.plan.dataset == dataset), trials[0])
    return store.where(f"{trial.folder}/{MODEL}"), sweep


def load_model(source: Location) -> Model:
    """A model file, a trial's or a sweep's best, on the CPU and in eval mode."""
    file = find_model(source)[0]
    store, name = Store.beside(file)
    content = store.read(name)
    if content is None:
        raise InputError(f"{file} does not exist")
    try:
        tree = tensor_file.parse(content)
        if "genotype" not in tree:
            raise ValueError("it is a checkpoint, not a model")
        check_format(tree["format"])
        about = About.model_validate({key: tree[key] for key in About.model_fields if key in tree})
    except ValueError as error:
        raise InputError(
            f"cannot load {file}: {describe(error) if isinstance(error, ValidationError) else error}"
        ) from None
    settings = registry.load("space", tree["settings"]["method"]).settings.from_flat(tree["settings"])
    with torch.random.fork_rng(devices=[]):
        model = Model(settings, tree["genotype"], tree["dataset"], about)
    model.network.load_state_dict(tree["weights"])
    return model.eval()
