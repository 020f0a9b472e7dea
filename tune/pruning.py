"""Prunes by the median rule: a config stops if its best score so far is below the median of the complete configs.

The rule reads the records alone, so it forgets nothing on resume. Only retraining is compared, because a search's
score says little about the network that it yields, and other trials may share the search. A config is compared with
complete ones that train for as many epochs, on the same data, folds and seeds, at the same epoch.
"""

from statistics import fmean, median

from pointsea.records.schema import Config
from pointsea.records.sweep import Sweep, Trial

GRACE = 1 / 3  # no config is pruned before this share of its epochs
FEWEST_PEERS = 3


def _best_by(trial: Trial, epoch: int, sign: int) -> float:
    """Return the trial's best validation score up to this epoch, signed so that higher is better."""
    assert trial.run
    return max(sign * (ended.val_score or 0) for ended in trial.run.epochs[:epoch])


def _has_reached(trial: Trial, epoch: int) -> bool:
    return trial.run is not None and len(trial.run.epochs) >= epoch


def reason_to_prune(sweep: Sweep, config: Config, epoch: int) -> str | None:
    """Return why the config should stop after this epoch of retraining, or None if it should go on."""
    epochs, trials = config.settings["retrain.epochs"], sweep.trials_of(config)
    if not GRACE * epochs <= epoch < epochs:
        return None
    peers = [
        sweep.trials_of(other)
        for other in sweep.configs.values()
        if other.settings["retrain.epochs"] == epochs and sweep.state_of(other) == "complete"
    ]
    if len(peers) < FEWEST_PEERS:
        return None
    sign, findings = sweep.sign, []
    for dataset in sweep.manifest.spec["datasets"]:
        # Every config lists its trials in the same order.
        places = [i for i, t in enumerate(trials) if sweep.dataset_name(t) == dataset and _has_reached(t, epoch)]
        if not places:
            return None
        score, *others = (fmean(_best_by(group[i], epoch, sign) for i in places) for group in (trials, *peers))
        if score >= median(others):
            return None
        findings.append(f"{sign * score:.4f} against a median of {sign * median(others):.4f} on {dataset}")
    return f"by retraining epoch {epoch}, {'; '.join(findings)}"
