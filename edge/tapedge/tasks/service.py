"""A service that cannot start has no screen, so it says so with its lights."""

import math
from collections.abc import Sequence

from tapedge.errors import SettingsError
from tapedge.inspection.log.file import is_disk_fault
from tapedge.rig import halt
from tapedge.rig.signals import Fault


def show_failure(error: BaseException, arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    seconds = math.inf if isinstance(error, SettingsError | SystemExit) else halt.RETRY_S
    return halt.halt(Fault.DISK if is_disk_fault(error) else Fault.START, arguments, seconds)
