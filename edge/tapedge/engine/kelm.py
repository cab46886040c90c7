"""Moved to `tapedge.graph.kelm`."""

from tapedge.graph.kelm import Kelm, project

__all__ = ["Kelm", "project"]
