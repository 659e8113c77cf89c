"""Tests that an answer is fast. They count and never time, so every machine gives the same mark."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from course_lib.checks.exercise import Answer, Case, Wrong

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv"}
UNITS = {
    "calls": "calls into torch",
    "largest": "numbers in its largest tensor",
    "work": "arithmetic operations",
}


class Cost(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls = self.largest = self.work = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else its first use imports the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls += 1
        name = func.overloadpacket.__name__
        if isinstance(result, Tensor) and not func.is_view and name != "_unsafe_view":
            self.largest = max(self.largest, result.numel())
            self.work += result.numel() * (2 * args[-2].shape[-1] if name in PRODUCTS else 1)
        return result


def at_most(
    limit: int, measure: Literal["calls", "largest", "work"], case: Callable[[], Case], hint: str
) -> Callable[[Answer], None]:
    def test(answer: Answer) -> None:
        arguments = case()
        with torch.no_grad(), Cost() as cost:
            answer(*arguments)
        if (spent := getattr(cost, measure)) > limit:
            shapes = ", ".join(str(list(x.shape)) for x in arguments if isinstance(x, Tensor))
            raise Wrong(
                f"is right, but costs too much. On inputs of shape {shapes} it needs "
                f"{spent:,} {UNITS[measure]}, and {limit:,} are enough.",
                hint,
            )

    return test
