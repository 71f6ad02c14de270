"""The `python3` that tests' servers run with."""

import os
import sys

import pytest


@pytest.fixture(autouse=True)
def own_python(monkeypatch):
    """The machine's may be a version manager's shim, which takes longer to start than most tests do."""
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
