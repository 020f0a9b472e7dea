"""Chooses the next config of a sampled sweep, and never the same settings twice."""

import json
import random
from collections.abc import Callable, Iterator
from itertools import islice

from pointsea.errors import PointseaError
from pointsea.records.sweep import Sweep
from pointsea.settings import Flat
from pointsea.tune.configs import listed_configs
from pointsea.tune.spec import Spec

# Yields candidates for the config of a number, with or without its entry of `try_first`.
Proposals = Callable[[int, bool], Iterator[Flat]]

_DRAWS = 200


def _by_study(spec: Spec, sweep: Sweep) -> Proposals:
    """Return the proposals of a study of the configs' final results."""
    from pointsea.tune.sampling import INFORMED_DRAWS  # only sampled sweeps need Optuna
    from pointsea.tune.study import build_study, proposals

    study = build_study(sweep)
    return lambda number, is_given: proposals(
        study, sweep.manifest, number, spec.try_first[number] if is_given else {}, INFORMED_DRAWS
    )


def propose(spec: Spec, sweep: Sweep, number: int, proposals: Proposals | None = None) -> Flat:
    """Return the changes of config `number`: the first proposal that is new, or else any point that is left."""
    taken = {json.dumps(config.settings) for config in sweep.configs.values()}
    proposals = proposals or _by_study(spec, sweep)
    for from_try_first in (True, False) if number < len(spec.try_first) else (False,):
        for changes in islice(proposals(number, from_try_first), _DRAWS):
            if spec.identity(changes) not in taken:
                return changes
    left = [changes for changes in listed_configs(spec) if spec.identity(changes) not in taken]
    if not left:
        raise PointseaError(f"the space holds only {len(taken)} different configs: its other settings have no effect")
    return random.Random(number).choice(left)
