"""Lets a trial take over the weights of a finalist that its search has already trained in full."""

from dataclasses import replace

from pointsea.records.attempt import Attempt, latest_run
from pointsea.records.damage import DamagedFileError
from pointsea.records.schema import TrialPlan
from pointsea.records.sweep import search_folder
from pointsea.spaces.candidate import Candidate
from pointsea.training import tensor_file
from pointsea.training.retrain import Retraining

WEIGHTS = "weights.safetensors"


class Finalist(Candidate):
    """A candidate that trains exactly as long as the trial would, so that its weights are worth keeping."""

    def save_weights(self, attempt: Attempt) -> None:
        """Write the weights that `outcome` has scored into the piece's folder."""
        attempt.write(WEIGHTS, tensor_file.dump({"seed": self.problem.seed, "model": self.model.state_dict()}))


def adopt_finalist(retraining: Retraining, plan: TrialPlan, attempt: Attempt) -> bool:
    """Give a retraining the weights of a `Finalist` with its genotype, data and seed. Return whether there was one.

    The trial records that finalist's epochs, but without their seconds, which the search has counted already.
    """
    if not plan.rounds or retraining.refit or retraining.model.settings.retrain.init:
        return False
    problem, store = retraining.problem, attempt.store
    for folder, run in filter(None, (latest_run(store, search_folder(piece)) for piece in plan.rounds[-1].piece_ids)):
        has_same_data = run.provenance and run.provenance.data_fingerprint == problem.dataset.fingerprint
        if not (run.state == "complete" and run.genotype == retraining.model.genotype and has_same_data):
            continue
        try:
            saved = tensor_file.parse(store.read(f"{folder}/{WEIGHTS}") or b"")
        except DamagedFileError:  # or there are none, and the trial trains its own
            continue
        if saved["seed"] == problem.seed:
            retraining.model.load_state_dict(saved["model"])
            retraining.average = None  # the saved weights are the averaged ones
            attempt.update(epochs=[replace(epoch, seconds=0.0) for epoch in run.epochs])
            return True
    return False
