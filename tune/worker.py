"""Runs a job as a Ray Tune actor. Each `step` runs it to its next report, so it stops when its driver is gone."""

from collections.abc import Generator
from typing import Any

from ray import tune

from pointsea.errors import PointseaError
from pointsea.records.store import Store
from pointsea.training.progress import Progress
from pointsea.trial.job import Job
from pointsea.tune.ray_session import prepare_worker


class TrialActor(tune.Trainable):
    """Runs one job after another, and reports each `Progress` to the driver as JSON."""

    def setup(self, config: dict[str, Any]) -> None:
        self._progress = _run(Job.model_validate_json(config["job"]), config["cpus"], config["gpus"])

    def step(self) -> dict[str, Any]:
        try:
            return {"progress": next(self._progress).model_dump_json()}
        except StopIteration:
            return {"done": True}
        except PointseaError as error:
            return {"done": True, "obstacle": str(error)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take the next job. Reusing the actor saves importing torch and loading the kernels again."""
        self._progress.close()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._progress.close()


def _run(job: Job, cpus: int, gpus: float) -> Generator[Progress, None, None]:
    """Run a job within this worker's reservation, and yield its progress."""
    prepare_worker()
    from pointsea.data.sources.stored_clouds import fetch_clouds
    from pointsea.training import machine  # after HOME is back: libraries find their caches on import
    from pointsea.trial.runner import TrialRunner

    fetch_clouds(Store(job.folder), job.data)
    machine.prepare_process(cpus)
    runner = TrialRunner(job, machine.claim_device(gpus), cpus)
    yield from runner.run()
    if runner.failed and gpus:  # raising makes Tune replace the actor
        raise RuntimeError("the trial's failure is recorded, and a CUDA error would break every later trial here")
