"""Runs `pointsea.diagnostics.checks` on the nodes of a cluster, with a trial's own reservation."""

from contextlib import suppress
from typing import Any

import ray

from pointsea.diagnostics.request import CheckRequest, CheckResult
from pointsea.errors import PointseaError
from pointsea.records.store import Store
from pointsea.records.sweep import Sweep
from pointsea.tune.memory import unpaid_retrainings
from pointsea.tune.ray_session import prepare_worker
from pointsea.tune.resources import Reservation, live_nodes

_START_SECONDS = 60
_NODE_ID = "ray.io/node-id"  # the label that pins an actor to one node


class _Examiner:
    """An actor that runs the checks on one node."""

    def ready(self) -> None:
        """Do nothing. The call returns once the actor has its reservation."""

    def run_checks(self, request: CheckRequest, node: str, reservation: Reservation) -> list[CheckResult]:
        prepare_worker()
        from pointsea.data.sources.stored_clouds import fetch_clouds
        from pointsea.diagnostics.checks import run_checks

        if request.folder:
            with suppress(PointseaError):  # the checks of the data and of the folder then fail, and say more
                fetch_clouds(Store(request.folder), request.data)
        return run_checks(request, node, reservation.cpus, reservation.gpus)


def on_nodes(request: CheckRequest, reservation: Reservation) -> list[CheckResult]:
    """Run the checks on every node that could run a trial. A node that is too small or too busy is marked skipped."""
    addresses = {node["NodeID"]: f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})" for node in ray.nodes()}
    examiner = ray.remote(_Examiner).options
    actors: dict[str, Any] = {}
    findings = []
    for node, resources in live_nodes().items():
        if reservation.fits(resources):
            placed = examiner(num_cpus=reservation.cpus, num_gpus=reservation.gpus, label_selector={_NODE_ID: node})
            actors[addresses[node]] = placed.remote()
        else:
            detail = f"runs no trials: they need {reservation}"
            findings.append(CheckResult(node=addresses[node], check="room", ok=None, detail=detail))
    try:
        starts = {name: actor.ready.remote() for name, actor in actors.items()}
        started = ray.wait(list(starts.values()), num_returns=len(starts), timeout=_START_SECONDS)[0] if starts else []
        ready = [name for name in actors if starts[name] in started]
        reports = {name: actors[name].run_checks.remote(request, name, reservation) for name in ready}
        for name in actors:
            try:
                busy = CheckResult(node=name, check="room", ok=None, detail=f"not checked: busy for {_START_SECONDS} s")
                findings += ray.get(reports[name]) if name in reports else [busy]
            except ray.exceptions.RayError as error:
                is_lost = name not in (addresses.get(node) for node in live_nodes())
                detail = "not checked: the node was lost" if is_lost else str(error).strip().splitlines()[-1]
                findings.append(CheckResult(node=name, check="start", ok=None if is_lost else False, detail=detail))
    finally:
        for actor in actors.values():
            ray.kill(actor)
    return findings


def before_sweep(sweep: Sweep, reservation: Reservation) -> list[CheckResult]:
    """Run the quick checks. They also make each node prepare its data once, before trials would wait for it."""
    request = CheckRequest.quick(sweep.manifest.data, sweep.store.location)
    request.retrainings = unpaid_retrainings(sweep)
    with request.marker():
        return on_nodes(request, reservation)
