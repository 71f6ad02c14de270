import shutil

import pytest
from playwright.async_api import async_playwright

from support.browser import Browser

UNUSED = [
    # Each window would also load the browser's own toolbar as a web page.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI", "InitialWebUI", "WebUIReloadButton"),
    # Each document would get a new frame or a new process.
    *("SpareRendererForSitePerProcess", "RenderDocument", "BackForwardCache", "ProactivelySwapBrowsingInstance"),
    # Playwright turns these off too, but this list takes the place of its own.
    *("AimEnabled", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"),
]
LEAN = [
    *("--disable-gpu", "--disable-software-rasterizer", "--in-process-gpu"),
    *("--enable-features=NetworkServiceInProcess2", f"--disable-features={','.join(UNUSED)}"),
]


@pytest.fixture(scope="session")
async def chromium():
    if not (program := shutil.which("chromium")):
        yield None  # The tests that need it are skipped, and the others run.
        return
    program = shutil.which("chromium-headless-shell") or program  # It is the same engine, and takes less time.
    async with async_playwright() as playwright:
        yield Browser(await playwright.chromium.launch(executable_path=program, args=LEAN))


@pytest.fixture
def lab(lab, chromium):
    """Tests share one browser. Each server has its own port, and so its own storage there."""
    lab.browser = chromium
    return lab
