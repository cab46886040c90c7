"""Where the loop's taps come from: a live rig or recordings."""
