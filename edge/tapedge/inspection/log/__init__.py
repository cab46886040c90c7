"""The inspection log: what it holds, its file, and those who write and read it."""
