import os
import pickle
import struct
import tracemalloc
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch

from tapedge.errors import DataError, ModelError
from tapedge_training.authors import checkpoint
from tapedge_training.authors.checkpoint import read_checkpoint
from tapedge_training.authors.pickles import load_pickle


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def load(tmp_path, content):
    (tmp_path / "data.pkl").write_bytes(content)
    return load_pickle(tmp_path / "data.pkl")


def doubled(value, times, container):
    for _ in range(times):
        value = container([value, value])
    return value


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_data_comes_back_as_it_was(tmp_path, protocol):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.arange(5, dtype=">i2"), np.float32([]), np.array([True])]
    taps = [{"xy": (1.5, np.float64(-2)), "data": array, "label": np.int64(3)} for array in arrays]
    data = {"Al": OrderedDict({"1": taps, 2: [None, True, 2**40, "é", (), (1, 2, 3, 4)]})}
    np.testing.assert_equal(load(tmp_path, pickle.dumps(data, protocol)), data)


def test_arrays_of_numpy_1_are_read(tmp_path):
    content = pickle.dumps(np.arange(3.0), 3).replace(b"numpy._core", b"numpy.core")
    assert load(tmp_path, content).tolist() == [0, 1, 2]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_no_code_runs(tmp_path, protocol):
    with pytest.raises(DataError, match=r"mkdir.*allow-list"):
        load(tmp_path, pickle.dumps(MakesFolder(tmp_path / "made"), protocol))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"", id="empty"),
        pytest.param(pickle.dumps({"a": np.ones(99)})[:-200], id="cut short"),
        pytest.param(pickle.dumps(np.array([{}], object)), id="array of objects"),
        pytest.param(b"\x80\x04\x8e" + struct.pack("<Q", 1 << 40) + b".", id="claims a terabyte"),
        pytest.param(b"\x80\x03B\xff\xff\xff\xff.", id="claims 4 GB"),
        pytest.param(pickle.dumps(doubled(np.ones(9999), 25, list)), id="shared arrays"),
        pytest.param(b"\x80\x02}K\x00" + b"q\x00h\x00\x86" * 60 + b"Ns.", id="key too deep to hash"),
        pytest.param(b"\x80\x02]q\x00h\x00a.", id="holds itself"),
        pytest.param(b"\x80\x02cnumpy\nndarray\nJ\xff\xff\xff\x7f\x85R.", id="asks for a huge array"),
    ],
)
def test_bad_pickles_are_refused_in_little_memory(tmp_path, content):
    tracemalloc.start()
    with pytest.raises(DataError, match=r"data\.pkl is not a pickle that tapedge reads"):
        load(tmp_path, content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_huge_memo_index_costs_nothing_and_a_flood_of_objects_is_refused(tmp_path):
    assert load(tmp_path, b"\x80\x02K\x07r\xff\xff\xff\xff.") == 7
    with pytest.raises(DataError, match="too many objects"):
        load(tmp_path, b"\x80\x02" + b"N" * 600_000 + b".")


@pytest.mark.parametrize("whole", [True, False], ids=["module", "state dict"])
def test_a_checkpoint_gives_what_pytorch_saved(tmp_path, whole):
    module = torch.nn.Sequential(
        torch.nn.Conv1d(2, 3, 4, bias=False), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 2)
    )
    module[2].weight.data = torch.rand(5, 4).T[1:3, :3]
    torch.save(module if whole else module.state_dict(), tmp_path / "a.pkl")
    arrays = read_checkpoint(tmp_path / "a.pkl")
    assert list(arrays) == list(module.state_dict())
    np.testing.assert_equal(arrays, {name: tensor.numpy() for name, tensor in module.state_dict().items()})


def test_bad_checkpoints_are_refused(tmp_path, monkeypatch):
    def refused(message):
        with pytest.raises(ModelError, match=message):
            read_checkpoint(path)

    path = tmp_path / "a.pkl"
    refused("Cannot read")
    torch.save({"a": MakesFolder(tmp_path / "made")}, path)
    refused("allow-list")
    assert not (tmp_path / "made").exists()
    torch.save({"a": torch.zeros(1).expand(10**6, 10**6)}, path)
    refused("larger than its values")
    torch.save([1], path)
    refused("damaged")
    path.write_bytes(path.read_bytes()[:-30])
    refused("not an intact zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(2 << 20))
    monkeypatch.setattr(checkpoint, "MAX_UNZIPPED_BYTES", 1 << 20)
    refused("unzips to more than 1 MB")
