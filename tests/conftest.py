"""What every test gets: private user folders, seeded property tests and the reference data."""

import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.skipping import lacking
from tapedge.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["support.examples", "support.rigs"]

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def private_user_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("CACHE", "CONFIG", "DATA", "STATE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp(kind.lower())))
        yield


@pytest.fixture(scope="session")
def shared():
    """The reference recordings and models, which are other people's and so not in the repository."""
    if not SHARED.is_dir():
        lacking("the reference data is not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def need():
    """`need("qemu-aarch64-static")` gives a program's path. Without it a test skips, or fails in CI."""

    def find(program):
        if path := shutil.which(program):
            return path
        return lacking(f"{program} is not installed")

    return find


@pytest.fixture
def cli(capsys):
    """`cli("info", path)` runs a command in this process and gives (exit code, stdout, stderr)."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code or 0, *capsys.readouterr())

    return call
