"""The coin-tap authors' data and checkpoints, read without running their pickles."""
