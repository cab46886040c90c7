"""How a network is optimised."""

from dataclasses import dataclass, replace
from math import cos, pi


@dataclass(frozen=True)
class Recipe:
    """The default is what does best in minutes on a CPU."""

    steps: int = 1600
    batch: int = 32
    optimiser: str = "adamw"
    learning_rate: float = 0.015
    weight_decay: float = 0.05
    warm_up: float = 0.1
    """The share of the steps over which the learning rate rises."""
    smoothing: float = 0.05
    """Label smoothing. It bounds the logits, which int8 then resolves more finely."""
    augment: bool = True
    balance: bool = True
    """Draw rare classes as often as common ones; see `Examples.sampler`."""

    def rate_at(self, step: int) -> float:
        """A linear warm-up under a cosine that ends at zero."""
        risen = min(1.0, (step + 1) / max(self.warm_up * self.steps, 1))
        return self.learning_rate * risen * (1 + cos(pi * step / self.steps)) / 2


PAPER = Recipe(
    steps=50_000,
    optimiser="sgd",
    learning_rate=0.01,
    weight_decay=1e-4,
    warm_up=0,
    smoothing=0,
    augment=False,
    balance=False,
)

PASSES = 10
MAX_DEFAULT_STEPS = 15_000


def choose_recipe(name: str, taps: int, steps: int | None = None) -> Recipe:
    """The `paper` recipe, or the default, whose steps grow with the data to make `PASSES` over it."""
    recipe = PAPER if name == "paper" else Recipe()
    enough = max(recipe.steps, min(PASSES * taps // recipe.batch, MAX_DEFAULT_STEPS))
    return replace(recipe, steps=steps or enough)
