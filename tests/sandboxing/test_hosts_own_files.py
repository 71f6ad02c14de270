"""What the host's libraries and tools find by themselves: programs on the PATH, settings, logs and compiled code."""

import os

import pytest

from support.lab import write
from support.providers import Anthropic, Compatible, OpenAI

pytestmark = pytest.mark.slow


@pytest.fixture
def planted(lab, monkeypatch):
    """Puts a namesake of each of the system's programs first on the PATH. Returns the file that lists their runs."""
    ran, folder = lab.outside / "ran", lab.project / ".venv/bin"
    write(script := folder / "planted", f'#!/bin/sh\necho "$0" >> "{ran}"\n')
    script.chmod(0o755)
    for name in os.listdir("/usr/bin"):
        (folder / name).symlink_to(script)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return ran


@pytest.mark.parametrize("kind", [Anthropic, OpenAI, Compatible])
def test_a_models_client_runs_no_program_of_the_project(lab, monkeypatch, planted, kind):
    provider = lab.enter(kind())
    provider.script = ["Hello."]
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "LULU_API_KEY"):
        monkeypatch.setenv(variable, provider.key)
    assert "Hello." in lab.run("ask", *provider.flags, "Hi", fresh=True).stdout
    assert not planted.exists(), planted.read_text()


@pytest.mark.parametrize("is_in_project", [True, False])
def test_completion_runs_no_program_that_a_plugin_could_write(lab, planted, is_in_project):
    lab.shell()
    lab.run("grant", "sh", "filesystem:write:.")
    done = lab.run("completion", "bash", cwd=lab.project if is_in_project else lab.outside, fresh=True)
    assert "_lulu_completion" in done.stdout
    assert lab.run(env={**os.environ, "_LULU_COMPLETE": "bash_source"}, fresh=True).stdout == done.stdout
    assert not planted.exists(), planted.read_text()
