import gc
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from askwood.cli.main import main

ROOT = Path(__file__).parents[1]
FIREFOX_PREFERENCES = {
    "intl.accept_languages": "de-DE",
    "ui.prefersReducedMotion": 1,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Peers' OpenMP threads would spin, and slow a fit twentyfold while other tests hold the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _remove_gc_callbacks():
    """Hypothesis leaves one behind, and a Ctrl-C that arrives inside it is lost."""
    gc.callbacks[:] = [
        callback for callback in gc.callbacks if "hypothesis" not in callback.__module__
    ]


@pytest.fixture(scope="session")
def require():
    """Skip if a data directory, a browser or a server is unavailable. Under CI, fail instead."""

    def check(resource, description):
        if not resource:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")
        return resource

    return check


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def shared_data(require):
    directory = ROOT.parent / "shared" / "data"
    require(directory.is_dir(), "the public data sets in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def browser(require):
    from playwright.sync_api import sync_playwright

    program = require(shutil.which("chromium"), "chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def firefox(require):
    """A Selenium driver for Firefox in a decimal-comma locale, with no background networking."""
    from selenium import webdriver

    program = require(shutil.which("firefox-esr") or shutil.which("firefox"), "firefox on the PATH")
    driver_path = require(shutil.which("geckodriver"), "geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    for name, value in FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver_path)) as driver:
        yield driver


@dataclass
class Run:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Run the `askwood` command in this process."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return Run(exit_info.value.code, *capfd.readouterr())

    return run
