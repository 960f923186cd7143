"""How soon the web page shows a long session, in a real browser."""

import shutil
import time

from browser import Browser
from rig import UnavailableError
from table import Figure, Line, judged, verdict_of_interval

from .control import timed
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
VERDICT = "#verdict .ledger td"
TIMELINE = "#waterfall[aria-busy=false] [data-id]"
ZOOMS = 10  # each halves the range, so they pass from the overview's slices to the rows


def open_s(browser, url, selector):
    browser.driver.get("about:blank")
    browser.driver.get(url)
    seconds = browser.driver.execute_async_script(AWAIT, selector, None)
    browser.wait_until_shown()
    return seconds


def zoom_s(browser):
    before = browser.range()
    time.sleep(0.2)  # or it is taken for a key that repeats
    seconds = browser.driver.execute_async_script(AWAIT, TIMELINE, "+")
    assert browser.range()[0] > before[0]
    return seconds


def measure(rig, daemon, browser, requests):
    name = record(rig, daemon, requests).stem
    url = f"{daemon.url}/#/session/{name}"
    summary_s, _ = timed(lambda: daemon.get(f"/sessions/{name}/summary"))  # as its stop would
    verdicts = [open_s(browser, url, VERDICT) for _ in range(rig.pick(5, 1))]
    timeline_s = open_s(browser, f"{url}?view=timeline", TIMELINE)
    zooms = [zoom_s(browser) for _ in range(ZOOMS)]
    browser.driver.get("about:blank")
    return (
        Figure(verdicts, "s", f"after a summary of {summary_s:.1f} s"),
        Figure([timeline_s], "s"),
        Figure(zooms, "s", f"at worst {max(zooms):.2f}"),
        Figure([len(daemon.download("report.html")) / 1e6], "MB"),
    )


def at_both_sizes(what, figures, most_s):
    low, high = (max(ends) for ends in zip(*(figure.spread for figure in figures)))
    holds = verdict_of_interval(low, high, most_s)
    return Line(what, f"{most_s} s, at ten times too", "", *figures, holds)


def page(rig):
    if not shutil.which("chromedriver"):
        raise UnavailableError("install chromium and chromium-driver")
    requests, browser = rig.pick(100_000, 1000), Browser()
    browser.driver.set_script_timeout(300)
    try:
        with rig.daemon() as daemon:
            verdicts, timelines, zooms, reports = zip(
                *(measure(rig, daemon, browser, n * requests) for n in (1, 10))
            )
    finally:
        browser.driver.quit()
    yield at_both_sizes(f"The page of {requests:,} requests, until its verdict", verdicts, 1)
    yield judged("Its timeline, the first time", *timelines, growth=10)
    yield at_both_sizes("A zoom in it, until the finer data is drawn", zooms, 0.5)
    yield judged("Its report", *reports, 5, growth=10)
