"""Follows Dockerfile.arm64 without a Docker engine: each stage is an emulated arm64 root, entered by chroot.

    sudo unshare --mount python -m tapedge_bench.instrument.arm64_image FOLDER

Run it in the checkout. It needs Debian's mmdebstrap, and qemu-user-static registered with binfmt_misc.
It leaves the image in FOLDER/image, and fails unless the image's user gets verdicts from `tapedge run`.
"""

import json
import os
import re
import shlex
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
class Stage:
    root: Path
    user: str = "root"
    folder: str = "/"
    entrypoint: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=lambda: {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})

    def run(self, *command: str) -> str:
        environment = {"PIP_CERT": "/tmp/host.crt", "QEMU_CPU": "cortex-a72", **self.environment}
        inside = ["/usr/bin/env", "-i", "-C", self.folder, *map("=".join, environment.items()), *command]
        with self._borrowing():
            chroot = ["chroot", f"--userspec={self.user}", str(self.root), *inside]
            return subprocess.run(chroot, check=True, stdout=subprocess.PIPE, text=True).stdout

    @contextmanager
    def _borrowing(self) -> Iterator[None]:
        """What an engine lends a container: devices, name look-up and, here, the host's certificates."""
        with ExitStack() as stack:
            stack.callback(Path(shutil.copy(CERTIFICATES, self.root / "tmp/host.crt")).unlink)
            for name in BORROWED:
                (self.root / name).touch()
                subprocess.run(["mount", "--rbind", f"/{name}", self.root / name], check=True)
                stack.callback(subprocess.check_call, ["umount", "--lazy", str(self.root / name)])
            yield


def start_stage(root: Path, image: str, earlier: dict[str, Stage]) -> Stage:
    if image in earlier:
        subprocess.run(["cp", "-a", earlier[image].root, root], check=True)
    else:
        suite = image.removeprefix("debian:").removesuffix("-slim")
        subprocess.run(["mmdebstrap", "--variant=minbase", "--arch=arm64", suite, root], check=True)
    return Stage(root)


def copy(sources: list[Path], root: Path, destination: str) -> None:
    target = root / destination.lstrip("/")
    target.mkdir(parents=True, exist_ok=True)
    for source in sources:
        subprocess.run(["cp", "-a", f"{source}/." if source.is_dir() else source, target], check=True)


def build(dockerfile: Path, folder: Path) -> Stage:
    stages: dict[str, Stage] = {}
    stage = Stage(folder)
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        if not line or line.startswith("#"):
            continue
        print(line, flush=True)
        instruction, rest = line.split(maxsplit=1)
        earlier = re.match(r"--from=(\S+)", rest)
        words = [word for word in shlex.split(rest) if not word.startswith("--")]
        match instruction:
            case "FROM":
                name = words[2] if len(words) > 1 else "image"
                stage = stages[name] = start_stage(folder / name, words[0], stages)
            case "RUN":
                stage.run("/bin/sh", "-c", rest)
            case "COPY":
                context = stages[earlier[1]].root if earlier else dockerfile.parent
                copy([context / word.lstrip("/") for word in words[:-1]], stage.root, words[-1])
            case "ENV":
                stage.environment.update(word.partition("=")[::2] for word in words)
            case "USER":
                stage.user = rest
            case "WORKDIR":
                stage.folder = rest
            case "ENTRYPOINT":
                stage.entrypoint = json.loads(rest)
            case "CMD":
                pass
            case _:
                sys.exit(f"This check cannot follow {instruction}.")
    return stage


def check(image: Stage) -> None:
    probe = (
        "import importlib.util, lgpio, os, platform, pyaudio\n"
        "assert platform.machine() == 'aarch64' and os.getuid() and not importlib.util.find_spec('torch')"
    )
    image.run("python3", "-c", probe)
    command = f"run --model densenet_int8.tflite --rig sim --backend native --taps {TAPS} --json".split()
    verdicts = Counter(
        json.loads(row)["verdict"] for row in image.run(*image.entrypoint, *command).splitlines()
    )
    print(f"{image.user} on aarch64, without PyTorch: {dict(verdicts)}")
    if verdicts.total() != TAPS or not verdicts["pass"]:
        sys.exit(f"Expected {TAPS} verdicts, with passes among them.")


if __name__ == "__main__":
    if len(sys.argv) != 2 or os.geteuid():
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True)
    check(build(Path("Dockerfile.arm64"), Path(sys.argv[1]).resolve()))
