"""Optimising a network on windows of audio."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError
from tapedge.taps.tap import Scaling, scale_windows
from tapedge_training.networks.architectures import Network, build_network
from tapedge_training.optimise.augment import augment
from tapedge_training.optimise.recipes import Recipe
from tapedge_training.optimise.resume import load_state, save_state, state_path

SCALING: Scaling = "peak"
"""A hand strikes with any force, and a tap scaled to its peak fills the int8 input's range."""
SAVE_EVERY_S = 60
CURVE_POINTS = 10
CURVE_TAPS = 192
SAMPLES_AT_ONCE = 1 << 16

Loss = Callable[[int, np.random.Generator], torch.Tensor]
"""The loss of a step, on a batch drawn with the generator."""


@dataclass(frozen=True, eq=False)
class Examples:
    """The `rows` of `windows` (taps, samples), which are audio, with `labels` (taps,), -1 where unknown.

    Subsets share the windows, and a batch is scaled when it is drawn, so a data set is in memory once.
    """

    windows: Floats
    labels: Array
    rows: Array
    scaling: Scaling = SCALING
    level: float = 1.0

    @staticmethod
    def of(windows: Floats, labels: Array, scaling: Scaling = SCALING, level: float = 1.0) -> "Examples":
        return Examples(windows, labels, np.arange(len(windows)), scaling, level)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array | slice) -> "Examples":
        return replace(self, rows=self.rows[chosen])

    @property
    def targets(self) -> Array:
        targets: Array = self.labels[self.rows]
        return targets

    @property
    def identity(self) -> tuple[object, ...]:
        return self.windows, self.labels, self.rows, self.scaling, self.level

    @property
    def audio(self) -> Floats:
        audio: Floats = self.windows[self.rows]
        return audio

    def scaled(self, audio: Floats) -> Floats:
        return scale_windows(audio, self.scaling, self.level)

    def inputs(self, rng: np.random.Generator | None = None) -> Floats:
        """What the network is fed: augmented if there is a generator to do it with."""
        return self.scaled(augment(self.audio, rng) if rng else self.audio)

    def relabelled(self, targets: Array) -> "Examples":
        labels = self.labels.copy()
        labels[self.rows] = targets
        return replace(self, labels=labels)

    def sample(self, most: int) -> "Examples":
        return self[np.sort(np.random.default_rng(0).permutation(len(self))[:most])]

    def sampler(
        self, balance: bool, sound: Sequence[int] = ()
    ) -> Callable[[np.random.Generator, int], "Examples"]:
        """Draws batches in which `sound` classes fill a third.

        With `balance` the classes are otherwise equally likely, and a third is the least; without, the most.
        """
        odds = 1 / np.bincount(self.targets)[self.targets] if balance else np.ones(len(self))
        is_sound = np.isin(self.targets, sound)
        if is_sound.any() and not is_sound.all():
            to_a_third = odds[~is_sound].sum() / 2 / odds[is_sound].sum()
            odds[is_sound] *= max(to_a_third, 1) if balance else min(to_a_third, 1)
        bounds = np.cumsum(odds)
        return lambda rng, count: self[np.searchsorted(bounds, rng.random(count) * bounds[-1])]


@dataclass(frozen=True)
class Run:
    """`advance(n)` hears of steps done. With a `folder`, progress is kept there and taken up again."""

    seed: int = 0
    folder: Path | None = None
    advance: Callable[[int], None] = lambda steps: None


def device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def on_device(values: Array) -> torch.Tensor:
    return torch.from_numpy(values).to(device())


def pooled_features(network: Network, examples: Examples) -> Floats:
    """(taps, features) in evaluation mode and float32, as the exported graph computes them."""
    was_training, count = network.training, max(1, SAMPLES_AT_ONCE // network.window)
    network.to(device()).eval()
    with torch.no_grad():
        parts = [
            network.features(on_device(examples[start : start + count].inputs())).cpu().numpy()
            for start in range(0, len(examples), count)
        ]
    network.train(was_training)
    return np.concatenate(parts)


def predict(network: Network, examples: Examples) -> Floats:
    """Logits (taps, classes)."""
    with torch.autocast(device().type, enabled=False):
        logits: Floats = network.head(on_device(pooled_features(network, examples))).detach().cpu().numpy()
    return logits


def train_network(
    arch: str,
    examples: Examples,
    classes: int,
    recipe: Recipe,
    run: Run,
    sound: Sequence[int] = (),
    watched: Examples | None = None,
) -> tuple[Network, Array]:
    """A new network and its history (see `optimise`). `watched` taps are plotted, and decide nothing."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        network = build_network(arch, classes, examples.windows.shape[1])
    draw = examples.sampler(recipe.balance, sound)

    def loss(_: int, rng: np.random.Generator) -> torch.Tensor:
        batch = draw(rng, recipe.batch)
        logits = network(on_device(batch.inputs(rng if recipe.augment else None)))
        return functional.cross_entropy(logits, on_device(batch.targets), label_smoothing=recipe.smoothing)

    return network, optimise(network, loss, recipe, run, (arch, tuple(sound), *examples.identity), watched)


def optimise(
    network: Network,
    loss: Loss,
    recipe: Recipe,
    run: Run,
    identity: Sequence[object],
    watched: Examples | None = None,
) -> Array:
    """Minimise `loss`. Returns (steps, 2): each step's loss, and now and then the accuracy on `watched`.

    `identity` is all else that decides the run. A step's batch depends on the seed and the step alone,
    so a resumed run ends where an unbroken one would.
    """
    optimiser = _optimiser(network.to(device()).train(), recipe)
    path = state_path(run.folder, recipe, run.seed, *identity)
    history = load_state(path, network, optimiser).tolist() if path and path.exists() else []
    run.advance(len(history))
    saved_at = time.monotonic()
    watched = watched and watched.sample(CURVE_TAPS)
    with _deferred_interrupt() as interrupted, _without_denormals():
        for step in range(len(history), recipe.steps):
            optimiser.param_groups[0]["lr"] = recipe.rate_at(step)
            with torch.autocast(device().type, torch.bfloat16, enabled=_has_bfloat16()):
                value = loss(step, np.random.default_rng([run.seed, step]))
            if not value.isfinite():
                raise DataError(f"Training diverged at step {step + 1}. Try another --seed.")
            optimiser.zero_grad()
            torch.autograd.backward(value)
            optimiser.step()
            history.append([value.item(), np.nan])
            if watched and (step + 1) * CURVE_POINTS % recipe.steps < CURVE_POINTS:
                history[-1][1] = np.mean(predict(network, watched).argmax(axis=1) == watched.targets)
            run.advance(1)
            stop = interrupted.is_set()
            if path and (stop or step + 1 == recipe.steps or time.monotonic() > saved_at + SAVE_EVERY_S):
                save_state(path, network, optimiser, np.array(history))
                saved_at = time.monotonic()
            if stop:
                break
    network.eval()
    return np.array(history)


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(
            network.parameters(), momentum=0.9, weight_decay=recipe.weight_decay, fused=True
        )
    return torch.optim.AdamW(network.parameters(), weight_decay=recipe.weight_decay, fused=True)


def _has_bfloat16() -> bool:
    """Only where the hardware multiplies it: emulated, it is slower than float32."""
    if device().type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device().type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Gradients of well-learnt taps underflow, and many CPUs are far slower on such numbers."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Holds Ctrl-C back until the block ends, so that it never lands in the middle of a step."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted.is_set():
        raise KeyboardInterrupt
