"""Follows the install of docs/hardware.md word for word, in an emulated Debian with a Zero 2 W's limits.

    sudo unshare --mount python -m tapedge_bench.instrument.pi_install trixie FOLDER

Run it in the checkout. A FOLDER from an earlier run is used again, as for an upgrade.
"""

import re
import resource
import subprocess
import sys
from pathlib import Path

import typer

from tapedge_bench.instrument.arm64_root import Root, bootstrap, mounted

TEMPORARY_MB = 209  # Trixie keeps /tmp in memory, and gives it half.
MEMORY_MB = 2 * TEMPORARY_MB
"""All that the board has. The emulator, which is counted, takes more than the rest of a real system would."""


def install_commands(manual: str) -> list[str]:
    """The first block under "Installing", without the reboot that ends it."""
    block = re.search(r"## Installing\n.*?```console\n(.*?)sudo reboot\n```", manual, re.DOTALL)
    assert block
    return block[1].splitlines()


def _as_a_new_pi(root: Root) -> None:
    """What Raspberry Pi OS has and a minimal Debian lacks, and a yes to apt's questions."""
    (root.path / "etc/apt/apt.conf.d/90yes").write_text('APT::Get::Assume-Yes "true";\n')
    (root.path / "boot/firmware").mkdir(exist_ok=True)
    root.run("sh", "-c", "apt-get update && apt-get install sudo && (id pi || useradd --create-home pi)")
    (root.path / "etc/sudoers.d/emulator").write_text('Defaults env_keep += "QEMU_CPU DEBIAN_FRONTEND"\n')
    (root.path / "home/pi/tapedge").mkdir(exist_ok=True)


def _peak_mb() -> float:
    """Of the largest process so far, with its emulator."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def main(suite: str, folder: Path) -> None:
    root = Root(folder.resolve(), "cortex-a53")
    if not folder.exists():
        bootstrap(root.path, suite)
    _as_a_new_pi(root)
    root.folder = "/home/pi/tapedge"
    with (
        mounted(root.path / "tmp", "--types=tmpfs", f"--options=size={TEMPORARY_MB}m", "tmpfs"),
        mounted(root.path / "home/pi/tapedge", "--bind", "--read-only", "."),
    ):
        for command in install_commands(Path("docs/hardware.md").read_text()):
            root.run("sh", "-c", command)
            print(f"{command}  # peak so far {_peak_mb():.0f} MB", flush=True)
        root.user, root.folder, root.environment["HOME"] = "pi", "/home/pi", "/home/pi"
        root.check_instrument("/opt/tapedge/bin/python")
    size = subprocess.check_output(["du", "-sm", root.path / "opt/tapedge"], text=True).split()[0]
    print(f"/opt/tapedge holds {size} MB. The largest process took {_peak_mb():.0f} MB, with its emulator.")
    if _peak_mb() > MEMORY_MB:
        sys.exit(f"That is more than the {MEMORY_MB} MB that a Zero 2 W has.")


if __name__ == "__main__":
    typer.run(main)
