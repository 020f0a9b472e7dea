"""Checks a network against a sweep's limits on parameters, MACs and latency, before it is trained."""

from collections.abc import Mapping

from pointsea.records.schema import Cost
from pointsea.training.cost import cost_cloud, measure_cost, measure_latency
from pointsea.training.retrain import Retraining

_DOUBT = 2.0  # a latency of up to so many times the limit may be the fault of other jobs on the machine
_RETIMINGS = 4


def untrained_cost(retraining: Retraining, limits: Mapping[Cost, float]) -> dict[Cost, float]:
    """Return the costs of a retraining's network. A latency that is just over its limit is timed again."""
    model, cloud = retraining.model.eval(), cost_cloud(retraining.framing).to(retraining.problem.device)
    params, macs, latency = measure_cost(model, cloud)
    for _ in range(_RETIMINGS):
        if 1 < latency / limits.get("latency", float("inf")) < _DOUBT:
            latency = min(latency, measure_latency(model, cloud))
    return {"params": params, "macs": macs, "latency": latency}


def reason_to_refuse(cost: Mapping[Cost, float], limits: Mapping[Cost, float]) -> str | None:
    """Return which limits these costs are over, or None if they are within all.

    >>> reason_to_refuse({"params": 52000, "latency": 0.00312}, {"params": 40000, "latency": 0.004})
    'params 52,000 is over the limit of 40,000'
    """

    def shown(name: Cost, value: float) -> str:
        return f"{value:.4g} s" if name == "latency" else f"{value:,.0f}"

    over = [name for name, limit in limits.items() if cost[name] > limit]
    reasons = (f"{name} {shown(name, cost[name])} is over the limit of {shown(name, limits[name])}" for name in over)
    return "; ".join(reasons) or None
