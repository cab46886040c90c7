"""Follows Dockerfile.arm64 without a Docker engine: each stage is an emulated arm64 root, entered by chroot.

    sudo unshare --mount python -m tapedge_bench.instrument.arm64_image FOLDER

Run it in the checkout. It leaves the image in FOLDER/image, and fails unless the image's user gets verdicts.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tapedge_bench.instrument.arm64_root import Root, bootstrap


def start_stage(path: Path, image: str, earlier: dict[str, Root]) -> Root:
    if image in earlier:
        subprocess.run(["cp", "-a", earlier[image].path, path], check=True)
    else:
        bootstrap(path, image.removeprefix("debian:").removesuffix("-slim"))
    return Root(path)


def copy(sources: list[Path], root: Path, destination: str) -> None:
    target = root / destination.lstrip("/")
    target.mkdir(parents=True, exist_ok=True)
    for source in sources:
        subprocess.run(["cp", "-a", f"{source}/." if source.is_dir() else source, target], check=True)


def build(dockerfile: Path, folder: Path) -> Root:
    stages: dict[str, Root] = {}
    stage = Root(folder)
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
                context = stages[earlier[1]].path if earlier else dockerfile.parent
                copy([context / word.lstrip("/") for word in words[:-1]], stage.path, words[-1])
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


if __name__ == "__main__":
    if len(sys.argv) != 2 or os.geteuid():
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True)
    build(Path("Dockerfile.arm64"), Path(sys.argv[1]).resolve()).check_instrument("python3")
