import contextlib
import gc
import os
import shlex
import shutil
import signal
import sys
import weakref

import pytest
import trustme
from hypothesis import settings

from support import forking
from support.lab import Lab, write
from support.packages import NO_NODE
from support.providers import PROVIDERS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# A suite that was started in the background ignores these signals, and so would the processes that the tests signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

INHERITED = ("LULU_", "ANTHROPIC_", "OPENAI_", "LEMONLIME_", "NO_COLOR", "FORCE_COLOR")
DOWNLOADING = ("tests", "examples", "models")  # The folders whose tests get packages or a model from a real index.


@pytest.fixture(scope="session")
def shared_template():
    with forking.shared_template() as start:
        yield start


@pytest.fixture(autouse=True)
def _fork_unless_fresh(request, shared_template, monkeypatch):
    if request.node.get_closest_marker("fresh"):
        monkeypatch.delenv("FORKING_SERVER")
    else:
        monkeypatch.setattr("lulu.sandboxing.template._start", shared_template)
        monkeypatch.setattr("pluggy.PluginManager.load_setuptools_entrypoints", forking.no_extensions)


@pytest.fixture(scope="session")
def one_root():
    with trustme.CA().cert_pem.tempfile() as file:
        os.chmod(file, 0o644)  # Under root, some tests run Lulu as another user.
        yield file


@pytest.fixture(scope="session")
def bare_home(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture(autouse=True)
def _little_of_the_machine(request, one_root, bare_home, monkeypatch):
    """Each HTTP client loads all the roots that the machine trusts, and each grant of a folder searches the home."""
    if request.path.parent.name not in DOWNLOADING:
        monkeypatch.setenv("SSL_CERT_FILE", one_root)
        monkeypatch.delenv("NODE_EXTRA_CA_CERTS", raising=False)
        monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup"))
        monkeypatch.setenv("HOME", str(bare_home))


@pytest.fixture(autouse=True)
def _own_world(tmp_path, monkeypatch):
    # Earlier tests' hosts would count until they are collected, and make each search for a program slower.
    monkeypatch.setattr("lulu.common.boundary._untrusted", weakref.WeakKeyDictionary())
    monkeypatch.setattr("lulu.permissions.home_places._stores", weakref.WeakKeyDictionary())
    monkeypatch.setenv("LULU_HOME", str(tmp_path / "lulu home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # The machine's python3 may be a version manager's shim, which takes longer to start than most tests do.
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


@pytest.fixture
async def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    await lab.close()


@pytest.fixture(params=["kernel", "guard"])
def way_in(request, monkeypatch):
    monkeypatch.setenv("LULU_SANDBOX", request.param)
    return request.param


@pytest.fixture(params=PROVIDERS)
def provider(request, monkeypatch):
    with PROVIDERS[request.param]() as server:
        monkeypatch.setenv(server.key_variable, server.key)
        yield server


@pytest.fixture
def model():
    with PROVIDERS["compatible"](key=None) as server:
        yield server


@pytest.fixture
def lulu_on_path(tmp_path, monkeypatch):
    """For shell scripts: `lulu` is forked."""
    script = write(tmp_path / "programs/lulu", f'#!/bin/sh\nexec {shlex.join(forking.LULU)} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the tests that are marked slow.")


def pytest_configure(config):
    """No test sees the developer's home, keys or proxy. One server of commands serves all of xdist's workers."""
    for name in list(os.environ):
        if name.startswith(INHERITED) or name.lower().endswith("_proxy"):
            del os.environ[name]
    forking.spare_work()
    if not hasattr(config, "workerinput"):
        config.add_cleanup((running := contextlib.ExitStack()).close)
        os.environ["FORKING_SERVER"] = running.enter_context(forking.command_server())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays, so to search it for garbage is time lost."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests spend much of their time waiting, so one worker for each processor would leave them idle."""
    return len(os.sched_getaffinity(0)) * 2


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program that a test needs, so there a skip is a failure. Only other Nodes may be lacking."""
    report = yield
    if report.skipped and os.environ.get("CI") and (shutil.which("micromamba") or NO_NODE not in str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def user_home(lab, monkeypatch):
    """An empty home folder for the user, beside the project."""
    (home := lab.root / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return home
