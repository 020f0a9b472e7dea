"""What a trial reserves, and how many fit."""

import pytest

from pointsea import InputError
from pointsea.tune.resources import Reservation, reserve, slots
from pointsea.tune.spec_sections import Resources

HEAD, CPUS, GPUS = {"memory": 1}, {"CPU": 16}, {"CPU": 12, "GPU": 4}


@pytest.mark.parametrize(
    ("asked", "nodes", "trials", "reservation", "room"),
    [
        ({}, [CPUS], 100, (1, 0), 16),
        ({}, [HEAD, CPUS, CPUS], 6, (5, 0), 6),
        ({"max_concurrent": 2}, [CPUS], 100, (8, 0), 2),
        ({}, [HEAD, CPUS, GPUS], 100, (3, 1), 4),
        ({"gpus": 0.4}, [GPUS], 100, (1, 0.4), 8),
        ({"gpus": 0, "cpus": 4}, [CPUS, GPUS], 100, (4, 0), 7),
    ],
)
def test_reservations(asked, nodes, trials, reservation, room):
    chosen = reserve(Resources(**asked), nodes, trials, can_grow=False)
    assert chosen == Reservation(*reservation)
    assert slots(Resources(**asked), chosen, nodes, can_grow=False) == room


def test_an_empty_cluster_gets_pending_trials_and_one_machine_an_error():
    asked = Resources(gpus=1)
    assert slots(asked, reserve(asked, [HEAD], 100, can_grow=True), [HEAD], can_grow=True) == 4
    with pytest.raises(InputError, match="16 CPUs and 0 GPUs"):
        reserve(asked, [CPUS], 100, can_grow=False)
