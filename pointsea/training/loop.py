"""The training loop of every stage, task and search space. It continues exactly from its last checkpoint."""

import logging
import time
from collections.abc import Iterator
from dataclasses import asdict

import torch
from pydantic import BaseModel

from pointsea.records.attempt import Attempt
from pointsea.records.damage import DamagedFileError
from pointsea.records.schema import Epoch
from pointsea.training import tensor_file
from pointsea.training.inference import DivergedError
from pointsea.training.learner import Learner
from pointsea.training.progress import Progress

PROGRESS_SECONDS = 3.0

_log = logging.getLogger(__name__)


class _Position(BaseModel):
    """The finished epochs, and the steps, the summed loss and the seconds of the next one so far."""

    epochs: list[Epoch] = []
    step: int = 0
    loss: float = 0.0
    seconds: float = 0.0


def _restore(learner: Learner, attempt: Attempt) -> _Position:
    """Load the newest intact checkpoint into the learner and return its position, or the start if there is none."""
    for name in attempt.checkpoints():
        try:
            tree = tensor_file.parse(attempt.store.read(name) or b"")
        except DamagedFileError as error:
            _log.warning("passing over %s: %s", attempt.store.where(name), error)
            continue
        for key, module in learner.state.items():
            module.load_state_dict(tree["state"][key])
        attempt.loaded_checkpoint = name
        return _Position.model_validate(tree["position"])
    return _Position()


class Loop:
    """Trains a learner, starting from the attempt's newest checkpoint.

    Args:
        learner: What to train.
        attempt: Where checkpoints and finished epochs are recorded.
        checkpoint_seconds: The time between checkpoints within an epoch. One is also written after each epoch.
    """

    def __init__(self, learner: Learner, attempt: Attempt, checkpoint_seconds: float) -> None:
        self._learner, self._attempt, self._checkpoint_seconds = learner, attempt, checkpoint_seconds
        self._position = _restore(learner, attempt)
        attempt.update(epochs=self._position.epochs)

    @property
    def steps_done(self) -> int:
        """The number of steps since the start of the training."""
        return len(self._position.epochs) * self._learner.steps_per_epoch + self._position.step

    @property
    def seconds(self) -> float:
        """The time of the steps and validations since the start of the training."""
        return sum(epoch.seconds for epoch in self._position.epochs) + self._position.seconds

    def run(self, stop: int) -> Iterator[Progress]:
        """Train until `stop` steps are done, which may be within an epoch, and write a checkpoint there.

        Yields:
            The progress: at the start, after each epoch, and every few seconds within one.

        Raises:
            DivergedError: The loss or the outputs became NaN or infinite.
        """
        last_saved = time.monotonic()
        yield self._report(stop, saved=False, epoch_ended=False)
        while self.steps_done < stop:
            epoch_ended = self._train_until_a_report(stop)
            saving = epoch_ended or self.steps_done == stop or time.monotonic() - last_saved > self._checkpoint_seconds
            if saving:
                state = {key: module.state_dict() for key, module in self._learner.state.items()}
                content = tensor_file.dump({"position": self._position.model_dump(), "state": state})
                self._attempt.save_checkpoint(self.steps_done, content)
                self._attempt.update(epochs=self._position.epochs)
                last_saved = time.monotonic()
            yield self._report(stop, saving, epoch_ended)

    def _train_until_a_report(self, stop: int) -> bool:
        """Take steps for a few seconds, or to `stop` or the end of the epoch. Return whether the epoch has ended."""
        learner, position = self._learner, self._position
        epoch, steps = len(position.epochs), learner.steps_per_epoch
        # The sum stays on the device, so that a step never waits for it.
        started, loss = time.monotonic(), torch.tensor(position.loss, device=learner.problem.device)
        pause, last = started + min(PROGRESS_SECONDS, self._checkpoint_seconds), min(steps, stop - epoch * steps)
        while True:
            loss += learner.step(epoch, position.step)
            position.step += 1
            if position.step == last or time.monotonic() > pause:
                break
        if not loss.isfinite():
            raise DivergedError(f"the loss in {learner.stage} epoch {epoch + 1}")
        result = learner.validate() if position.step == steps else None
        position.loss, position.seconds = loss.item(), position.seconds + time.monotonic() - started
        if result:
            ended = Epoch(epoch=epoch + 1, loss=position.loss / steps, seconds=position.seconds, **asdict(result))
            self._position = _Position(epochs=[*position.epochs, ended])
        return result is not None

    def _report(self, stop: int, saved: bool, epoch_ended: bool) -> Progress:
        epochs = self._position.epochs
        return Progress(
            stage=self._learner.stage,
            epoch=len(epochs),
            epochs=self._learner.recipe.epochs,
            fraction=self.steps_done / stop,
            seconds=self.seconds,
            score=epochs[-1].val_score if epochs else None,
            saved=saved,
            epoch_ended=epoch_ended,
        )


def fit(learner: Learner, attempt: Attempt, checkpoint_seconds: float) -> Iterator[Progress]:
    """Train a learner to its last epoch. `Loop` describes the arguments, the progress and the errors."""
    yield from Loop(learner, attempt, checkpoint_seconds).run(learner.recipe.epochs * learner.steps_per_epoch)
