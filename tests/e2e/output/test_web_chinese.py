"""The report in Chinese, with no daemon."""

import re

import pytest

from chinese import CASES, ENGLISH_WORD, session_with_warnings


@pytest.fixture
def open_in_chinese(page, npuprof, tmp_path):
    def run(session):
        npuprof("report", session, "-o", tmp_path / "report.html")
        page.open((tmp_path / "report.html").as_uri())
        page.find("#language").click()
        page.wait_for_text("#language", "English")
        page.wait_until_shown()

    yield run
    page.driver.execute_script("localStorage.clear()")


def test_stored_warnings_read_as_in_the_command(page, open_in_chinese, tmp_path):
    open_in_chinese(session_with_warnings(tmp_path, CASES))
    page.wait_for_text("#receipt", next(iter(CASES.values())))

    assert set(page.texts("#receipt li")) >= set(CASES.values())


def test_findings_have_no_english_and_no_key(page, open_in_chinese, troubled_sessions):
    open_in_chinese(troubled_sessions["kv_preemption"])
    page.find(".finding")
    shown = page.texts("#findings p, #findings li:not(.finding), h2, h3, th, summary")

    assert len(shown) > 20
    assert [text for text in shown if ENGLISH_WORD.search(text)] == []
    assert [text for text in shown if re.match(r"[a-z]+_\w+\b", text)] == []
    for line in page.texts(".finding details li"):
        assert re.search("[\u4e00-\u9fff]|^(Rank|PID|Device|DP rank):", line), line
