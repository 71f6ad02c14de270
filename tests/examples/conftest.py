import pytest

from support.examples import LASTING_CACHE


@pytest.fixture(autouse=True)
def _download_packages_once(monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(LASTING_CACHE / "uv"))
