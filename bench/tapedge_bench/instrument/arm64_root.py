"""An emulated 64-bit ARM Debian in a folder, entered by chroot.

It needs root, Debian's mmdebstrap, and qemu-user-static registered with binfmt_misc.
"""

import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

BORROWED = ("dev", "proc", "etc/resolv.conf", "etc/hosts")
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
TAPS = 20


@dataclass
class Root:
    path: Path
    cpu: str = "cortex-a72"
    user: str = "root"
    folder: str = "/"
    entrypoint: list[str] = field(default_factory=lambda: ["tapedge"])
    environment: dict[str, str] = field(
        default_factory=lambda: {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    )

    def run(self, *command: str) -> str:
        environment = {"QEMU_CPU": self.cpu, "DEBIAN_FRONTEND": "noninteractive", **self.environment}
        inside = ["/usr/bin/env", "-i", "-C", self.folder, *map("=".join, environment.items()), *command]
        with self._borrowing():
            chroot = ["chroot", f"--userspec={self.user}", str(self.path), *inside]
            return subprocess.run(chroot, check=True, stdout=subprocess.PIPE, text=True).stdout

    @contextmanager
    def _borrowing(self) -> Iterator[None]:
        """What an engine lends a container: devices, name look-up and, here, the host's certificates."""
        with ExitStack() as stack:
            stack.callback(Path(shutil.copy(CERTIFICATES, self.path / "host.crt")).unlink)
            (pip_settings := self.path / "etc/pip.conf").write_text("[global]\ncert = /host.crt\n")
            stack.callback(pip_settings.unlink)
            for name in BORROWED:
                (self.path / name).touch()
                stack.enter_context(mounted(self.path / name, "--rbind", f"/{name}"))
            yield

    def check_instrument(self, python: str) -> None:
        """Exits unless the pins' and the microphone's libraries load, and `tapedge run` passes sound taps."""
        probe = (
            "import ctypes, importlib.util, os, platform, pyaudio, lgpio, gpiozero.pins.lgpio\n"
            "from tapedge.rig.pulse import native_pulse\n"
            "assert platform.machine() == 'aarch64' and os.getuid()\n"
            "assert not importlib.util.find_spec('torch')\n"
            "assert ctypes.CDLL(lgpio._lgpio.__file__).lgGpioWrite(0, 17, 0) == lgpio.BAD_HANDLE\n"
            "assert native_pulse(ctypes.CDLL(None).abs, 0, 17)(8000) >= 8000"
        )
        self.run(python, "-c", probe)
        command = f"run --model densenet_int8.tflite --rig sim --backend native --taps {TAPS} --json".split()
        printed = self.run(*self.entrypoint, *command).splitlines()
        verdicts = Counter(json.loads(row)["verdict"] for row in printed)
        print(f"{self.user} on a {self.cpu}, without PyTorch: {dict(verdicts)}", flush=True)
        if verdicts.total() != TAPS or not verdicts["pass"] + verdicts["match"]:
            sys.exit(f"Expected {TAPS} verdicts, with green among them.")


def bootstrap(path: Path, suite: str) -> None:
    subprocess.run(["mmdebstrap", "--variant=minbase", "--arch=arm64", suite, path], check=True)


@contextmanager
def mounted(place: Path, *how: str) -> Iterator[None]:
    subprocess.run(["mount", *how, place], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", place], check=True)
