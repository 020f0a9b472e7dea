"""Decides what one trial reserves on Ray, and how many trials fit in the cluster."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray.util import placement_group, remove_placement_group

from pointsea.errors import InputError
from pointsea.tune.spec_sections import Resources

MOST_CPUS_A_GPU_TRIAL = 4

Node = Mapping[str, float]  # its resources by Ray's names, such as {"CPU": 16, "GPU": 4}

_log = logging.getLogger(__name__)


def live_nodes() -> dict[str, Node]:
    """Return the resources of each living node, by its id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


@dataclass(frozen=True)
class Reservation:
    """The cores and the share of a GPU that one trial holds."""

    cpus: int
    gpus: float

    def fits(self, node: Node) -> int:
        """Return how many such trials the node has room for."""
        by_cpu = int(node.get("CPU", 0) // self.cpus)
        # A fraction cannot span two GPUs.
        return min(by_cpu, int(node.get("GPU", 0)) * int(1 / self.gpus + 1e-9)) if self.gpus else by_cpu

    def __str__(self) -> str:
        return f"{self.cpus} CPU{'s' * (self.cpus > 1)}" + (f" and {self.gpus:g} GPU" if self.gpus else "")


def reserve(asked: Resources, nodes: list[Node], trials: int, can_grow: bool) -> Reservation:
    """Choose a trial's reservation: a GPU if there are any, and an equal share of the cores among concurrent trials."""
    gpus = float(any(node.get("GPU") for node in nodes)) if asked.gpus is None else asked.gpus
    single = Reservation(1, gpus)
    hosts = [node for node in nodes if single.fits(node)]
    if gpus:
        cpus = min([MOST_CPUS_A_GPU_TRIAL, *(int(node["CPU"] // single.fits(node)) for node in hosts)]) if hosts else 1
    else:
        at_once = min(trials, asked.max_concurrent or trials)
        sizes = range(int(min((node["CPU"] for node in hosts), default=1)), 0, -1)
        cpus = next((size for size in sizes if sum(Reservation(size, 0).fits(node) for node in hosts) >= at_once), 1)
    reservation = Reservation(asked.cpus or cpus, gpus)
    if not can_grow and not any(reservation.fits(node) for node in nodes):
        has = f"{nodes[0].get('CPU', 0):g} CPUs and {nodes[0].get('GPU', 0):g} GPUs"
        raise InputError(f"a trial asks for {reservation}, but this machine has {has}: change resources")
    return reservation


def reserve_in_cluster(asked: Resources, trials: int, can_grow: bool) -> Reservation:
    """Return what each of so many trials reserves in the Ray cluster that is connected.

    A cloud's head runs no trials, and its workers join minutes later. Unless `asked` says whether to use GPUs, this
    waits for the first worker, or the sweep would run on the CPUs of nodes that were rented for their GPUs.
    """
    if can_grow and asked.gpus is None and not any(node.get("CPU") for node in live_nodes().values()):
        _log.warning("Waiting for the first worker node, to see whether it has a GPU.")
        request = placement_group([{"CPU": 1}])  # which also tells an autoscaler to start one
        try:
            ray.get(request.ready())
        finally:
            remove_placement_group(request)
    return reserve(asked, list(live_nodes().values()), trials, can_grow)


def slots(asked: Resources, reservation: Reservation, nodes: list[Node], can_grow: bool) -> int:
    """Return how many trials to hand to Tune. Those beyond the cluster's room wait, so that an autoscaler grows it."""
    room = sum(reservation.fits(node) for node in nodes)
    if can_grow:
        return asked.max_concurrent or room + max(4, room // 2)
    return min(room, asked.max_concurrent or room)
