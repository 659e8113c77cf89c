"""Averages the steps between two records of the log."""

import time
from collections import defaultdict

import torch
from torch import Tensor

from course_lib.nn.quantizer import perplexity
from course_lib.training.learner import Learner, learning_rate
from course_lib.training.monitor import Record


class Meter:
    def __init__(self) -> None:
        self.losses: dict[str, list[Tensor]] = defaultdict(list)
        self.started = self.asked = time.perf_counter()
        self.waited = 0.0

    def wait_for_data(self) -> None:
        self.asked = time.perf_counter()

    def data_arrived(self) -> None:
        self.waited += time.perf_counter() - self.asked

    def add(self, losses: dict[str, Tensor]) -> None:
        for name, loss in losses.items():
            self.losses[name].append(loss)

    def record(self, learner: Learner) -> Record:
        """The losses are the whole team's, so every process must call this."""
        own = torch.stack([torch.stack(losses).mean() for losses in self.losses.values()])
        shared = learner.hardware.team.joined(own[None]).mean(dim=0)
        means = dict(zip(self.losses, shared.tolist(), strict=True))
        record: Record = {"step": learner.steps_done, "loss": sum(means.values()), **means}
        if (quantizer := learner.model.grouping.quantizer) is not None:
            record["perplexity"] = float(perplexity(quantizer.usage))
        steps = max(map(len, self.losses.values()))
        return record | {
            "learning_rate": learning_rate(learner.recipe, learner.steps_done - 1),
            "step_seconds": (time.perf_counter() - self.started) / steps,
            "data_seconds": self.waited / steps,
        }
