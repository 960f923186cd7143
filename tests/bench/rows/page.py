"""How soon the web page shows a long session, in a real browser."""

import shutil

from browser import Browser
from rig import UnavailableError
from table import Figure, judged

from .diagnosis import record

# The browser's own clock, at the first frame in which a selector matches.
AWAIT = """
const [selector, key, done] = arguments;
const start = key ? performance.now() : 0;
const look = () => document.querySelector(selector) ? done((performance.now() - start) / 1000)
                                                    : requestAnimationFrame(look);
if (key) document.getElementById("timeline").dispatchEvent(new KeyboardEvent("keydown", { key }));
requestAnimationFrame(look);
"""
EXPLORER = "#waterfall[aria-busy=false] [data-id]"
ALL = f"main:has(#headline .value):has({EXPLORER})"


def open_s(browser, url):
    browser.driver.get("about:blank")
    browser.driver.get(url)
    seconds = browser.driver.execute_async_script(AWAIT, ALL, None)
    browser.wait_until_shown()
    return seconds


def zoom_s(browser):
    before = browser.range()
    seconds = browser.driver.execute_async_script(AWAIT, EXPLORER, "+")
    assert browser.range()[0] > before[0]
    return seconds


def measure(rig, daemon, browser, requests):
    name = record(rig, daemon, requests).stem
    opens = [open_s(browser, f"{daemon.url}/#/session/{name}") for _ in range(rig.pick(5, 1))]
    zooms = [zoom_s(browser) for _ in range(5)]
    report_mb = len(daemon.download("report.html")) / 1e6
    return Figure(opens, "s"), Figure(zooms, "s"), Figure([report_mb], "MB")


def page(rig):
    if not shutil.which("chromedriver"):
        raise UnavailableError("install chromium and chromium-driver")
    requests, browser = rig.pick(100_000, 1000), Browser()
    try:
        with rig.daemon() as daemon:
            opens, zooms, reports = zip(
                *(measure(rig, daemon, browser, n * requests) for n in (1, 10))
            )
    finally:
        browser.driver.quit()
    yield judged(
        f"The page of {requests:,} requests: figures, charts and waterfall", *opens, 1, growth=10
    )
    yield judged("A zoom in it, until the finer data is drawn", *zooms, growth=10)
    yield judged("Its report", *reports, 5, growth=10)
