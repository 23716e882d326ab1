"""One interface to Chromium and Firefox, both in a decimal-comma locale, with real input events."""

import time

import pytest
from pages import open_page
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.wait import WebDriverWait


class Tab:
    def get_texts(self, selector):
        """The text of each visible element that matches."""
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})]"
            ".filter((e) => e.checkVisibility()).map((e) => e.textContent)"
        )

    def wait_until(self, expression, timeout=20):
        deadline = time.monotonic() + timeout
        while not self.evaluate(expression):
            assert time.monotonic() < deadline, f"timed out waiting for {expression}"
            time.sleep(0.05)

    def wait_for_text(self, selector, text):
        self.wait_until(f"document.querySelector({selector!r})?.textContent === {text!r}")

    def get_center(self, selector):
        element = f"document.querySelector({selector!r})"
        self.evaluate(f"{element}.scrollIntoView({{ block: 'nearest' }})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        return int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2)

    def double_tap(self, selector):
        """Tap twice with the page's timers held, so that a slow machine cannot separate them."""
        self.evaluate("void (window.timers = [], window.setTimeout = (f) => timers.push(f))")
        center = self.get_center(selector)
        self.tap(*center)
        self.wait_until("timers.length")
        self.tap(*center)
        self.evaluate("timers.forEach((callback) => callback())")

    def activate(self, selector):
        """Reach an element with the Tab key, and press Enter."""
        for _ in range(40):
            if self.evaluate(f"document.activeElement.matches({selector!r})"):
                return self.type("\n")
            self.type("\t")
        pytest.fail(f"{selector} is not reachable by keyboard")


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page = page
        self.evaluate = page.evaluate

    def open(self, path):
        self.page.goto(path.as_uri())

    def type(self, text):
        for character in text:
            if character == "\t":
                self.page.keyboard.press("Tab")
            else:
                self.page.keyboard.type(character)

    def tap(self, x, y):
        self.page.touchscreen.tap(x, y)

    def go_back(self):
        self.page.go_back()

    def go_forward(self):
        self.page.go_forward()

    def wait_for_file(self, name):
        self.page.wait_for_url(f"**/{name}")


class FirefoxTab(Tab):
    def __init__(self, driver):
        self.driver = driver
        self.go_back = driver.back
        self.go_forward = driver.forward

    def open(self, path):
        self.driver.get(path.as_uri())

    def wait_for_file(self, name):
        WebDriverWait(self.driver, 20).until(lambda driver: driver.current_url.endswith(name))

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def type(self, text):
        keys = text.replace("\t", Keys.TAB).replace("\n", Keys.RETURN)
        ActionChains(self.driver).send_keys(keys).perform()

    def tap(self, x, y):
        actions = ActionBuilder(self.driver, PointerInput("touch", "finger"), duration=0)
        actions.pointer_action.move_to_location(x, y).pointer_down().pointer_up()
        actions.perform()


@pytest.fixture(params=["chromium", "firefox"])
def tab(request, tmp_path):
    """A tab that shows start.html, so that Back has a page to leave to."""
    (start := tmp_path / "start.html").write_text("<title>start</title>")
    if request.param == "firefox":
        (firefox_tab := FirefoxTab(request.getfixturevalue("firefox"))).open(start)
        yield firefox_tab
        return
    browser = request.getfixturevalue("browser")
    with open_page(browser, start, width=360, locale="de-DE", has_touch=True) as seen:
        yield ChromiumTab(seen.page)
        seen.requests[:] = [url for url in seen.requests if not url.startswith(tmp_path.as_uri())]
