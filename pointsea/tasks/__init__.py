"""One module a task: its outputs, loss, augmentation, voting and metrics."""
