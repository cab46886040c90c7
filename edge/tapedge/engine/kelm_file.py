"""Moved to `tapedge.graph.kelm_file`."""

from tapedge.graph.kelm_file import read_kelm

__all__ = ["read_kelm"]
