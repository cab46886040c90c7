"""The docs' pages, and a folder of the files that they speak of without making them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.recordings import write_wav
from support.textures import write_set
from tapedge.rig.simulator_data import panels, recordings
from tapedge.taps.collection import add_recordings

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="session")
def offline_python(need):
    """Runs Python with these arguments in a folder. It must succeed, and open no connection."""

    def run(arguments, folder):
        trace = [need("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg", "-o", "trace"]
        command, own = [*trace, sys.executable, *arguments], {"XDG_DATA_HOME": str(folder / "data")}
        done = subprocess.run(command, cwd=folder, env=os.environ | own, capture_output=True, text=True)
        assert done.returncode == 0, f"{shlex.join(arguments)}\n{done.stderr}"
        assert "AF_INET" not in (folder / "trace").read_text()

    return run


@pytest.fixture(scope="session")
def _examples(tmp_path_factory, offline_python):
    folder = tmp_path_factory.mktemp("examples")
    add_recordings(folder / "taps", recordings(panels(4, ["gfrp"]), 12, ("sound", "large-cavity")))
    others = panels(3, ["gfrp"], first_seed=9)
    add_recordings(folder / "other-taps", recordings(others, 8, ("sound", "large-cavity")))
    write_set(folder / "images", count=15)
    (folder / "outlines.csv").write_text(blocks("reports.md", "csv")[0])
    write_wav(folder / "noise/hiss.wav", np.random.default_rng(0).normal(0, 0.05, 480_000), 48_000)
    for line in (
        "train taps/labels.csv --arch plain --out model.tflite --steps 40 --folds 1",
        "run --model model.tflite --rig sim --grid 200x200 --pitch 20 --log job.db",
    ):
        offline_python(["-m", "tapedge", *line.split()], folder)
    return folder


@pytest.fixture
def examples(_examples, tmp_path):
    return shutil.copytree(_examples, tmp_path, dirs_exist_ok=True)
