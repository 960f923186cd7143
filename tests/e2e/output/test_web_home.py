"""The home page and the comparison, in a real browser."""

import json

from browser import shelve


def test_two_sessions_compare_as_the_command_has_them(page, daemon, captures):
    a, b = (captures[name].summary["session"]["id"] for name in ("alpha", "beta"))
    shelve(daemon, captures["alpha"].path, a)
    shelve(daemon, captures["beta"].path, b)
    expected = json.loads(daemon.cli("compare", a, b, "--json").stdout)
    assert daemon.get(f"/sessions/{b}/compare", baseline=a) == expected
    assert daemon.request("GET", f"/sessions/{b}/compare").error["code"] == "missing_parameter"
    assert daemon.request("GET", f"/sessions/{b}/compare", baseline="none").status == 404

    page.open(daemon.url)
    for name in a, b:
        page.find(f"[aria-label='Compare {name}']").click()
    page.find("#sessions button").click()
    page.find("#metrics")
    assert page.texts(".tile a") == ["alpha", "beta"]
    assert page.texts("#metrics td:first-child") == [row["metric"] for row in expected["metrics"]]
    assert page.texts("#metrics td:nth-child(4)")[0].lstrip("+") == (
        f"{expected['metrics'][0]['change_pct']:.1f} %"
    )


def test_a_sessions_size_is_in_the_commands_unit(page, daemon):
    daemon.start()
    daemon.stop()
    page.open(f"{daemon.url}/#/")

    page.wait_for_text("#sessions", f"{daemon.session_path().stat().st_size / 1024:.0f} KiB")
