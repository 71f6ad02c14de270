"""`lulu -v` says what Lulu is doing, and holds no secret."""

import pytest


@pytest.mark.slow
async def test_it_follows_a_call_on_standard_error_and_is_redacted(lab):
    token = "verbose-token-0123456789"
    lab.tool("a", "return 1", head="import os; raise ValueError(os.environ['A_TOKEN'])"), lab.tool("b", "return 1")
    lab.run("secrets", "set", "A_TOKEN", input=token)
    lab.run("grant", "a", "env:A_TOKEN")
    done = lab.run("-v", "call", "b")
    assert done.stdout == "1\n" and "b" in done.stderr and not lab.run("call", "b").stderr
    lab.tool("a", "return 2", head="import os; raise ValueError(os.environ['A_TOKEN'])")
    said = lab.run("-v", "call", token, code=1).stderr
    assert "[redacted]" in said and token not in said
