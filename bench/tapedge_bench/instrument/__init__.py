"""The whole instrument without its hardware: the live path, the log, maps and the Pi's image."""
