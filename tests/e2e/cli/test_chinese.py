"""The command in Chinese."""

import re
import unicodedata

import pytest

from chinese import CASES, ENGLISH_WORD, session_with_warnings
from command import Command
from harness import ROOT
from profiles import torch_folder

LOCALE_VARIABLES = ("LANG", "LANGUAGE", "LC_ALL", "LC_MESSAGES")


def width(text):
    return sum(2 if unicodedata.east_asian_width(it) in "WF" else 1 for it in text)


def squeezed(text):
    return "".join(text.split())


def in_locale(npuprof, **variables):
    env = {key: value for key, value in npuprof.env.items() if key not in LOCALE_VARIABLES}
    return Command(npuprof.program, env | variables)


@pytest.mark.parametrize(
    ("variables", "words", "is_chinese"),
    [
        ({}, "--help", False),
        ({"LANG": "zh_CN.UTF-8"}, "--help", True),
        ({"LANG": "zh_CN.utf8", "LC_ALL": ""}, "show --help", True),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C", "LANGUAGE": "zh"}, "--help", False),
        ({"LANG": "zh_CN.UTF-8", "LC_MESSAGES": "en_US.UTF-8"}, "--help", False),
        ({"LANG": "en_US.UTF-8", "LANGUAGE": "fr:zh_CN:en"}, "--help", True),
        ({"LANG": "zh_CN.GBK"}, "--help", False),
        ({"LANG": "zh_CN.UTF-8"}, "show --help --lang en", False),
        ({}, "--lang zh show --help", True),
        ({}, "--help --lang=zh", True),
    ],
)
def test_the_locale_chooses_unless_the_option_does(npuprof, variables, words, is_chinese):
    shown = in_locale(npuprof, **variables)(*words.split()).stdout
    assert shown.startswith("用法：" if is_chinese else "Usage: ")


def test_stored_warnings_are_translated(npuprof, tmp_path):
    shown = npuprof("show", "--lang", "zh", session_with_warnings(tmp_path, CASES)).stdout
    lines = re.sub(r"\n {12}", "\0", shown).splitlines()

    for chinese in CASES.values():
        wrapped = "\0?".join("[ \0]" if it == " " else re.escape(it) for it in chinese)
        assert any(re.fullmatch(f"警告 {{8}}{wrapped}", line) for line in lines), chinese


def test_no_english_is_left(npuprof, troubled_sessions, tmp_path):
    stored = [ROOT / f"tests/sessions/format-{number}.db" for number in (1, 2)]
    calls = [
        *(["diagnose", path] for path in troubled_sessions.values()),
        ["explain", troubled_sessions["kv_preemption"]],
        ["show", stored[1]],
        ["compare", *stored],
        ["import", torch_folder(tmp_path, 0), "-o", tmp_path / "operators.db"],
        ["diagnose", tmp_path / "operators.db"],
        *([verb, "--help"] for verb in re.findall(r"^  (\w+)", npuprof("--help").stdout, re.M)),
    ]

    assert len(calls) > 20
    for call in calls:
        shown = npuprof(*call, "--lang", "zh").stdout
        shown = re.sub(r"依据.*(\n {12}.*)*", "", shown)  # the evidence is JSON's keys and values
        assert re.search("[\u4e00-\u9fff]", shown)
        assert [line for line in shown.splitlines() if ENGLISH_WORD.search(line)] == [], call


def test_json_and_rule_names_do_not_change(npuprof, troubled_sessions):
    path = troubled_sessions["kv_preemption"]
    diagnosis = npuprof.json("diagnose", path)
    shown = npuprof("diagnose", path, "--lang", "zh").stdout

    assert npuprof.json("diagnose", path, "--lang", "zh") == diagnosis
    assert diagnosis["findings"] and all(it["rule"] in shown for it in diagnosis["findings"])


def test_what_a_query_gives_is_not_translated(npuprof, troubled_sessions):
    query = "SELECT 'queued' AS state, 'The service is healthy.' AS COUNT"
    shown = npuprof("sql", "--lang", "zh", troubled_sessions["engine_stall"], query).stdout
    assert squeezed(shown) == "stateCOUNTqueuedTheserviceishealthy."


def test_an_error_is_in_chinese_but_not_in_its_json(npuprof):
    result = npuprof("show", "--lang", "zh", "--json", "--jsn", status=2)

    assert result.stderr.startswith("npuprof: show 没有选项 --jsn；是否想用 --json？\n")
    assert "show has no option --jsn" in result.stdout


def test_columns_and_paragraphs_keep_their_shape(npuprof, tmp_path):
    long = " ".join(["Add replicas, or send less."] * 12)
    shown = npuprof("show", "--lang", "zh", session_with_warnings(tmp_path, [long])).stdout
    head, latencies, *_, foot = (part.splitlines() for part in shown.split("\n\n"))

    assert latencies[0].startswith("时延") and len(set(map(width, latencies))) == 1
    for line in head + foot:
        label = next(line[:size] for size in range(13) if width(line[:size]) >= 12)
        assert width(label) == 12 and label.endswith(" "), line
        assert line[len(label)] not in " ，。；" and width(line) <= 100, line
    assert squeezed("".join(foot)).count("增加副本，或降低请求量。") == 12


def test_a_sentence_from_sql_has_its_parts(npuprof, tmp_path):
    npuprof("import", torch_folder(tmp_path, 0), "-o", tmp_path / "operators.db")
    findings = npuprof.json("diagnose", tmp_path / "operators.db")["findings"]

    assert findings
    for finding in findings:
        (part,) = finding["title_parts"]
        assert part["template"] != "{}"
        assert part["template"].format(*part["values"]) == finding["title"]
