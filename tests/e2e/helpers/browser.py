"""Chromium, without a screen, for the tests of the web page."""

import json
import os
import re
import shutil

import pytest

from harness import wait_until

HOSTILE = "</script><img src=x onerror=alert(1)>"
DOWN, ENTER, ESCAPE = "\ue015", "\ue007", "\ue00c"


class Browser:
    def __init__(self, *more_flags, hosts="EXCLUDE 127.0.0.1"):
        """`hosts` has Chromium's rules for the only hosts that it can reach."""
        webdriver = pytest.importorskip("selenium.webdriver")
        program = shutil.which("chromedriver") or pytest.skip("needs chromium-driver")
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium") or pytest.skip("needs chromium")
        flags = "--headless --disable-gpu --disable-dev-shm-usage --window-size=1280,1000 --lang=en"
        for flag in [*flags.split(), "--no-proxy-server", "--disable-component-update"]:
            options.add_argument(flag)
        for flag in [f"--host-resolver-rules={hosts}, MAP * ~NOTFOUND", *more_flags]:
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(program))

    def open(self, url):
        self.driver.get(url)
        self.wait_until_shown()

    def wait_until_shown(self):
        self.find("main[aria-busy=false]")

    def find(self, selector):
        return wait_until(lambda: self.driver.find_elements("css selector", selector), selector)[0]

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
        return self.driver.execute_script(script, selector)

    def wait_for_text(self, selector, text):
        wait_until(lambda: text in "".join(self.texts(selector)), f"'{text}' in {selector}")

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def drag(self, selector, from_share, to_share):
        from selenium.webdriver import ActionChains

        element = self.find(selector)
        width = element.size["width"]
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        mouse = ActionChains(self.driver, duration=0)
        mouse.move_to_element_with_offset(element, round((from_share - 0.5) * width), 0)
        mouse.click_and_hold().move_by_offset(round((to_share - from_share) * width), 0)
        mouse.release().perform()

    def range(self):
        self.find("#waterfall[aria-busy=false]")
        return [float(end.removesuffix(" s")) for end in self.texts("#range")[0].split(" – ")]

    def take_errors(self):
        """But for the heartbeat's, which come or not when a test restarts the daemon."""
        entries = self.driver.get_log("browser")
        errors = [entry["message"] for entry in entries if entry["level"] == "SEVERE"]
        return [error for error in errors if "/healthz - " not in error]

    def take_requests(self):
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        return [
            event["params"]["request"]["url"]
            for event in events
            if event["method"] == "Network.requestWillBeSent"
        ]


@pytest.fixture(scope="module")
def chromium():
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture
def page(chromium, daemon):
    """No test may leave an error in the console, or ask anything of another host."""
    chromium.driver.get("about:blank")
    chromium.take_errors()
    chromium.take_requests()
    yield chromium
    chromium.driver.get("about:blank")
    assert chromium.take_errors() == []
    urls = [url for url in chromium.take_requests() if re.match("https?:|wss?:", url)]
    assert [url for url in urls if not url.startswith("http://127.0.0.1:")] == []


def shelve(daemon, source, name):
    return shutil.copy(source, daemon.state / "sessions" / f"{name}.db")
