"""Training steps a second for each network, and what the DenseNet's kernels and bfloat16 are worth.

python -m tapedge_bench.learning.training_speed [--threads 1]
"""

import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import torch
import typer

from tapedge_training.networks.architectures import ARCHITECTURES
from tapedge_training.networks.dense_block import DenseBlock
from tapedge_training.optimise import trainer
from tapedge_training.optimise.recipes import Recipe

STEPS = 16


def step_ms(arch: str, kernels: bool = True, bfloat16: bool = True) -> float:
    """The median of whole steps: drawing a batch, augmenting it, both passes and the update."""
    examples = trainer.Examples.of(
        np.random.default_rng(0).standard_normal((64, 2048), np.float32), np.arange(64) % 7
    )
    ends: list[float] = []
    with ExitStack() as without:
        if not kernels:
            without.enter_context(patch.object(DenseBlock, "forward", DenseBlock.layer_by_layer))
        if not bfloat16:
            without.enter_context(patch.object(trainer, "_has_bfloat16", return_value=False))
        run = trainer.Run(advance=lambda _: ends.append(time.perf_counter()))
        trainer.train_network(arch, examples, 7, Recipe(STEPS), run)
    return 1000 * float(np.median(np.diff(ends)))


def main(threads: int = 1) -> None:
    torch.set_num_threads(threads)
    rows = {arch: (arch, True) for arch in ARCHITECTURES} | {
        "densenet, PyTorch's layers": ("densenet", False)
    }
    print("| Batch of 32 | ms a step | Steps a second | ms a step without bfloat16 |\n|---|--:|--:|--:|")
    for name, (arch, kernels) in rows.items():
        fast = step_ms(arch, kernels)
        print(f"| {name} | {fast:.1f} | {1000 / fast:.0f} | {step_ms(arch, kernels, bfloat16=False):.1f} |")


if __name__ == "__main__":
    typer.run(main)
