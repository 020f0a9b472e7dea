"""CUDA graphs on the simulated device. A replay repeats the recorded calls on the same tensors, without their Python.

Recording on a real device runs nothing. Here it has to run the calls, so the first replay is left out instead.
"""

from contextlib import contextmanager

from tests.simulated_gpu.tensor import state


class Graph:
    def __init__(self):
        self.calls, self.has_just_run = [], True

    def pool(self):
        return None

    def replay(self):
        state.launch("graph")
        for call in [] if self.has_just_run else self.calls:
            call()
        self.has_just_run = False


@contextmanager
def capture(graph, *_, **__):
    waits, state.recorded = state.waits.copy(), graph.calls
    try:
        yield
    finally:
        state.recorded = None
    assert state.waits == waits, f"a graph cannot hold a wait: {dict(state.waits - waits)}"
