"""`tapedge record`: good live taps into a folder of DATA, each saved as it is made."""

import secrets
from contextlib import suppress
from pathlib import Path

from tapedge.inspection.collector import open_collector
from tapedge.inspection.log.records import Clip
from tapedge.taps.collection import add_recordings
from tapedge.taps.equipment import note_equipment
from tapedge.taps.recording import Recording
from tapedge.taps.tap import Framing
from tapedge.terminal import say


def record_taps(
    folder: Path, label: str, specimen: str, count: int, *, rig: str | None, settings: Path | None
) -> str:
    """One call is one spot, so that validation never splits its near copies. Returns a summary."""
    spot, saved = f"spot-{secrets.token_hex(4)}", 0

    def keep(clip: Clip) -> None:
        nonlocal saved
        where = f"{label} {specimen}"
        tap = Recording(
            where, label, specimen, None, spot, collector.simulated, clip.samples, clip.sample_rate
        )
        add_recordings(folder, [tap])
        saved += 1

    seed = secrets.randbits(32)  # The simulator must repeat no taps, not even those of a command beside this.
    with open_collector(Framing(), rig, settings, seed) as collector:
        table = add_recordings(folder, [])
        if changes := note_equipment(folder, collector.equipment):
            say(f"The equipment differs from that of the folder's other taps: {'; '.join(changes)}.")
        with suppress(KeyboardInterrupt):
            prompt = f"Tap one spot of {specimen} ({label}) {count} times. Ctrl-C ends."
            collector.collect(prompt, count, keep, label)
    return f"Added {saved} taps to {table}."
