"""A service that cannot start has no screen, so it says so with its lights."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from tapedge.errors import SettingsError
from tapedge.inspection.log.file import is_disk_fault
from tapedge.rig.halt import halt
from tapedge.rig.rig import has_pins
from tapedge.rig.settings import salvage_pins
from tapedge.rig.signals import Fault


def show_failure(error: BaseException, arguments: Sequence[str]) -> int:
    """Returns the exit status. `arguments` may be the very fault, so they come unparsed."""
    pairs = list(pairwise(part for word in arguments for part in word.split("=", 1)))
    # The suffix finds the file after a misspelt option. Another file's light could be this one's coil.
    named = [Path(word) for before, word in pairs if before == "--settings" or word.lower().endswith(".toml")]
    wired = has_pins() and ("--rig", "sim") not in pairs
    return halt(
        Fault.DISK if is_disk_fault(error) else Fault.START,
        salvage_pins(named[-1] if named else None) if wired else None,
        mistake=isinstance(error, SettingsError | SystemExit),
    )
