"""Regularised evolution (Real et al. 2019): the best of a tournament has a child, and the oldest member dies."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pointsea.spaces.pids.genotype import Codes, draw

POPULATION, TOURNAMENT = 200, 150
MOST_MUTATIONS = 5.5  # at the start, rounded down. One at the end


def evolve(
    fitness: Callable[[Codes], NDArray[np.floating]], stages: int, steps: int, random: np.random.Generator
) -> Codes:
    """Every distinct architecture that it met, the fittest first."""
    members = draw(random, POPULATION, stages)
    scores, fresh = np.array(fitness(members)), draw(random, steps, stages)
    met = {member.tobytes(): score for member, score in zip(members, scores, strict=True)}
    for step in range(steps):
        rivals = random.permutation(POPULATION)[:TOURNAMENT]
        child = members[rivals[scores[rivals].argmax()]].copy()
        mutated = random.integers(stages, size=int(1 + (MOST_MUTATIONS - 1) * (1 - step / steps)))
        child[mutated] = fresh[step, mutated]  # a mutation draws a whole stage anew
        if child.tobytes() not in met:
            met[child.tobytes()] = fitness(child[None])[0]
        members[step % POPULATION], scores[step % POPULATION] = child, met[child.tobytes()]
    ranked = b"".join(sorted(met, key=lambda key: -met[key]))
    return np.frombuffer(ranked, members.dtype).reshape(-1, *members.shape[1:]).copy()
