"""What a test does without something that it needs."""

import os

import pytest


def lacking(reason):
    """Skips the test. In CI, which installs everything, it fails instead."""
    (pytest.fail if os.environ.get("TAPEDGE_CI") else pytest.skip)(reason)
