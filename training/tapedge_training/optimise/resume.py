"""An optimisation's state on disk, to carry on after Ctrl-C. It is plain arrays, never a pickle."""

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
import torch

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.files import write_atomically

VERSION = 1


def state_path(folder: Path | None, *parts: object) -> Path | None:
    """A file in `folder` named after all that decides a run, so that no other run takes it up."""
    if folder is None:
        return None
    digest = hashlib.sha256()
    for part in (VERSION, *parts):
        digest.update(
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode()
        )
    return folder / f"{digest.hexdigest()[:24]}.npz"


def save_state(
    path: Path, network: torch.nn.Module, optimiser: torch.optim.Optimizer, history: Array
) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for name, weight in network.named_parameters():
        tensors |= {f"{name}/{part}": tensor for part, tensor in optimiser.state[weight].items()}
    content = io.BytesIO()
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    np.savez(content, allow_pickle=False, history=history, **arrays)
    write_atomically(path, content.getvalue())


def load_state(path: Path, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> Array:
    """Restore `network` and `optimiser`, and return the history."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            groups: dict[str, dict[str, torch.Tensor]] = {}
            for key in saved:
                group, _, name = key.rpartition("/")
                groups.setdefault(group, {})[name] = torch.from_numpy(saved[key])
        network.load_state_dict(groups["network"])
        for name, weight in network.named_parameters():
            # A fused optimiser walks a weight and its moments in step, so they must be laid out alike.
            optimiser.state[weight] = {
                part: tensor.to(weight.device) if part == "step" else torch.empty_like(weight).copy_(tensor)
                for part, tensor in groups.get(name, {}).items()
            }
        return groups[""]["history"].numpy()
    except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"The saved progress in {path} is damaged. Delete it to start again.") from error
