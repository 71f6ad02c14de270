"""The host reads a plugin's imports itself, so odd code must not make it fail."""

import pytest

from support.lab import write


@pytest.mark.slow
async def test_a_long_condition_does_not_hide_a_missing_package(lab):
    write(lab.plugins / "deep.py", f"import nothere\nif {'+'.join('x' * 600)}: pass\n")
    assert 'dependencies = ["nothere"]' in (await lab.host()).plugin("deep").problem
