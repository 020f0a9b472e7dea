"""How latency is measured."""

import time

import torch

from pointsea.data.batch import Batch
from pointsea.training import cost


def test_latency_is_the_least_processor_time_of_one_thread(monkeypatch):
    """The clock is made up: most passes are slowed, as by another job's use of the caches."""
    passes, threads = [], set()

    def network(cloud):
        threads.add(torch.get_num_threads())
        passes.append(2**-8 if len(passes) == 7 else 2**-7)

    monkeypatch.setattr(time, "thread_time", lambda: sum(passes))
    torch.set_num_threads(2)
    try:
        assert cost.measure_latency(network, Batch(torch.zeros(1, 3), (0, 1), torch.zeros(1))) == 2**-8
        assert (threads, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(1)
