"""The home page and the comparison, in a real browser."""

import contextlib
import json
import signal
import sqlite3
from urllib.parse import parse_qsl

import pytest
from pytest import approx

from browser import ENTER, HOSTILE, shelve
from harness import wait_until

SELECT_ALL = "\ue009a\ue000"


@pytest.fixture
def daemon(start_daemon, request):
    return start_daemon(env=getattr(request, "param", {}))


def click(page, selector):
    """In one step, since the page may redraw the control at any time."""
    script = """const it = document.querySelector(arguments[0]);
                return it?.disabled === false && (it.click(), true)"""
    wait_until(lambda: page.driver.execute_script(script, selector), selector)


def drag(page, selector, from_share, to_share):
    """In one step too, since a panel above may change its height at any time."""
    script = """const [selector, from, to] = arguments, it = document.querySelector(selector);
                const { x, y, width } = it.getBoundingClientRect();
                const send = (type, share) => it.dispatchEvent(new MouseEvent(`mouse${type}`,
                    { bubbles: true, clientX: x + share * width, clientY: y + 9, movementX: 1 }));
                send("enter", from); send("down", from); send("move", to); send("up", to)"""
    page.driver.execute_script(script, selector, from_share, to_share)


def press(page, label):
    click(page, f"[aria-label='{label}']")


def expect(page, selector, texts):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: page.texts(selector) == texts, selector)
    assert page.texts(selector) == texts


def leave(page):
    """Gives the console's errors, for a test that has caused some."""
    page.driver.get("about:blank")
    return page.take_errors()


@contextlib.contextmanager
def blocked(page, *patterns):
    page.driver.execute_cdp_cmd("Network.enable", {})
    page.driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": list(patterns)})
    try:
        yield
    finally:
        page.driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": []})


def test_a_double_click_starts_one_window_with_its_parameters(page, daemon):
    from selenium.webdriver import ActionChains

    page.open(daemon.url)
    page.find("#options summary").click()
    page.find("#options [name=labels]").send_keys("build=1.4, who=模型")
    page.find("[name=duration]").send_keys("soon")
    start = daemon.get("/openapi.json")["paths"]["/start_profile"]["post"]
    fields = start["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert {"name", *page.texts("#options code")} == set(fields)

    page.find("#name").send_keys("twice", ENTER)
    page.wait_for_text(".outcome", "'duration' must be a time")
    page.find("[name=duration]").send_keys(SELECT_ALL, "20m")
    page.find("[name=sample_hz]").send_keys("7")
    ActionChains(page.driver, duration=0).double_click(page.find("#start")).perform()
    page.wait_for_text("#state", "recording")
    expect(page, ".outcome[aria-busy=true]", [])  # a poll may be answered before the start is
    page.find("#start").click()  # however late the second click is

    [session] = daemon.get("/sessions")["sessions"]
    assert (session["name"], session["state"]) == ("twice", "recording")
    expect(page, ".problem", [])
    click(page, "#stop")
    page.wait_for_text("h1", "twice")
    assert daemon.get("/sessions/twice")["labels"] == {"build": "1.4", "who": "模型"}
    assert daemon.sql("SELECT sample_hz FROM session") == [(7,)]
    assert ["400" in error for error in leave(page)] == [True]


def test_the_recorder_is_switched_and_saved_and_its_history_leads_to_the_session(
    page, daemon, agent
):
    page.open(daemon.url)
    page.find("#save:disabled")
    page.find("#recorder [name=seconds]").send_keys("2m")
    page.find("#recorder [name=size]").send_keys("16M", ENTER)
    page.wait_for_text("#recorder-state", "of 120 s")
    expect(page, ".outcome[aria-busy=true]", [])
    assert daemon.get("/recorder")["recorder"]["max_bytes"] == 16 << 20

    agent.wait_until_recording()
    for request in "abc":
        agent.run(f"npuprof.request_arrived({request!r}, 1)")
        agent.run(f"npuprof.request_finished({request!r}, 'stop')")
    wait_until(lambda: daemon.get("/history")["total"]["requests"] == 3, "the history")
    page.find("#recorder [name=name]").send_keys("just now")
    click(page, "#save")
    page.wait_for_text("h1", "just now")
    assert daemon.get("/sessions/latest")["stop_reason"] == "snapshot"
    page.driver.back()
    expect(page, "#history .tile:first-child .value", ["3"])
    expect(page, "#history-saved a", ["just now"])
    assert (
        page.find("#history-saved a")
        .get_attribute("href")
        .endswith(daemon.get("/sessions/latest")["id"])
    )

    drag(page, "#history .u-over", 0.25, 0.5)  # of the last hour
    page.wait_for_text("#history", "Nothing was recorded in this range")
    chosen = dict(parse_qsl(page.driver.current_url.partition("?")[2]))
    assert int(chosen["to"]) - int(chosen["from"]) == approx(16 * 60, abs=120)
    assert page.texts("#history-saved a") == []
    press(page, "24 hours")
    expect(page, "#history-saved a", ["just now"])

    click(page, "#recorder-off")
    page.wait_for_text("#recorder-state", "It is off")
    assert daemon.get("/recorder")["recorder"] is None


def test_sessions_are_paged_searched_renamed_pinned_and_deleted(page, daemon, captures):
    ids = [f"20200101-000000-{number:03}abcd" for number in reversed(range(11))]
    for each in ids:
        shelve(daemon, captures["idle"].path, each)
    oldest = ids[-1]
    daemon.post(f"/sessions/{oldest}", {"labels": {"old": "1", "kept": "two\nlines"}})

    page.open(daemon.url)
    page.wait_for_text("#shown", "1 to 10 of 11")
    page.wait_for_text("#sessions", f"{captures['idle'].path.stat().st_size / 1024:.0f} KiB")
    click(page, "#older")
    press(page, f"Edit {oldest}")
    page.find("dialog textarea").send_keys(SELECT_ALL, "no pair")
    page.find("dialog input").send_keys(SELECT_ALL, HOSTILE, ENTER)
    page.wait_for_text("dialog .problem", "not “no pair”")
    page.find("dialog textarea").send_keys(SELECT_ALL, "tp = 4,8\n")
    click(page, "dialog .primary")
    expect(page, "#sessions a", [HOSTILE])
    assert daemon.get(f"/sessions/{oldest}")["labels"] == {"kept": "two\nlines", "tp": "4,8"}

    press(page, f"Pin {oldest}")
    page.find(f"[aria-label='Delete {oldest}']:disabled")
    assert daemon.get(f"/sessions/{oldest}")["pinned"]
    page.find("#search").send_keys("TP=4 onerror")
    wait_until(lambda: "search=TP%3D4+onerror" in page.driver.current_url, "the search")
    page.driver.refresh()
    expect(page, "#sessions a", [HOSTILE])

    press(page, f"Unpin {oldest}")
    press(page, f"Delete {oldest}")
    page.find("dialog[open]")
    page.press(ENTER)  # on Cancel
    expect(page, "dialog", [])
    assert daemon.get("/sessions")["total"] == 11
    press(page, f"Delete {oldest}")
    click(page, "dialog .primary")
    page.wait_for_text("#sessions", "No session matches")
    assert [session["id"] for session in daemon.get("/sessions")["sessions"]] == ids[:-1]


def test_several_runs_a_side_compare_as_the_command_has_them(page, daemon, captures):
    a, b = ["a1", "a2"], ["b1", "b2"]
    for name in a + b:
        path = shelve(daemon, captures["alpha" if name in a else "both"].path, name)
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE session SET id = ?, name = ?", (f"inner-{name}", f"run {name}"))
    expected = json.loads(daemon.cli("compare", "a1,a2", "b1,b2", "--json").stdout)
    route = "/sessions/b1/compare"
    assert daemon.get(route, baseline="a1", baseline_reruns="a2", reruns="b2") == expected
    assert daemon.request("GET", route).error["code"] == "missing_parameter"
    assert daemon.request("GET", route, baseline="a1", reruns="none").status == 404
    assert "twice" in daemon.request("GET", route, baseline="a1", reruns="b1").error["message"]

    page.open(daemon.url)
    press(page, "All on this page as A")
    for name in b:
        press(page, f"B {name}")
    click(page, "#compare")
    page.find("#metrics")
    assert page.texts("main .card > :first-child")[0] == expected["conclusion"]
    assert len(page.texts("#why tbody tr")) == min(len(expected["why"]), 10) > 0
    assert page.texts(".tile a") == ["run a1", "run a2", "run b1", "run b2"]
    assert page.find("#side-B a").get_attribute("href").endswith("#/session/b1")
    assert len(page.texts("#metrics tbody tr")) == len(expected["metrics"])
    assert page.texts("#metrics td")[0].startswith("TTFT mean")


def test_a_frozen_or_dead_daemon_is_marked_and_errors_go_when_it_is_back(page, daemon):
    daemon.start(name="cut short")
    page.open(daemon.url)
    page.find("#name").send_keys("typed")

    daemon.process.send_signal(signal.SIGSTOP)
    page.wait_for_text("body.stale #stale", "has not answered since")
    assert float(page.find(".live .content").value_of_css_property("opacity")) < 1
    daemon.kill()
    click(page, "#stop")
    page.wait_for_text(".outcome", "does not answer")

    daemon.launch()
    page.wait_for_text("#sessions", "cut shortended early: the daemon or its host died")
    page.wait_for_text("#state", "idle")
    expect(page, ".problem, .stale, .outdated", [])
    assert page.find("#name").get_attribute("value") == "typed"

    daemon.kill()
    page.driver.execute_script("location.hash = '#/session/latest'")
    page.find("body.stale .problem")
    daemon.launch()
    page.wait_for_text("h1", "cut short")
    assert [error for error in leave(page) if "net::ERR_" not in error] == []


@pytest.mark.parametrize("daemon", [{"NPUPROF_SIM": "cards=2 load=1 throttle=4@1"}], indirect=True)
def test_a_throttled_npu_is_shown_and_one_failed_call_leaves_the_rest(page, daemon):
    with blocked(page, "*/status", "*/sessions?*"):
        page.open(daemon.url)
        expect(page, "#devices td.condition", ["good", "throttled: too hot"])
        page.wait_for_text("#engines", "No engine is connected")
        page.wait_for_text("#sessions .problem", "does not answer")
    page.wait_for_text("#state", "idle")
    page.find("#search").send_keys("x")
    expect(page, ".problem", [])
    assert [error for error in leave(page) if "net::ERR_" not in error] == []
