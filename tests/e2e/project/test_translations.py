"""The Chinese catalogue, against the source."""

import subprocess
import sys

import pytest

from harness import ROOT

PO = "daemon/base/language/zh_CN.po"
SOURCE = r"""
/* A comment is "not a sentence". */
static const char sql[] = "SELECT printf('node %s has gone', name) FROM nodes";
report("The cache of %s%s was " "full for %.1f s. Add more of it.", a, b, c);
"""
FIRST = "The cache of %s was full for %d s"


def translations(*words):
    command = [sys.executable, ROOT / "scripts/translations", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_every_sentence_has_a_translation_with_the_same_values():
    result = translations("--check")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def tree(tmp_path):
    """A source file whose catalogue is complete."""
    (tmp_path / PO).parent.mkdir(parents=True)
    (tmp_path / PO).write_text('msgid ""\nmsgstr "Language: zh_CN\\n"\n')
    (tmp_path / "daemon/rule.c").write_text(SOURCE)

    assert translations("--root", tmp_path).stdout.splitlines() == [
        f"daemon/rule.c: '{english}' has no translation"
        for english in ("node %s has gone", FIRST, "Add more of it")
    ]
    text = (tmp_path / PO).read_text()
    for chinese in ("节点{1}已退出", "{1}的缓存满了{2} s", "请扩容"):
        text = text.replace('msgstr ""', f'msgstr "{chinese}"', 1)
    (tmp_path / PO).write_text(text, "utf-8")
    assert translations("--root", tmp_path, "--check").returncode == 0
    return tmp_path


@pytest.mark.parametrize(
    ("path", "old", "new", "complaint"),
    [
        ("daemon/rule.c", "more of it", "less of it", "'Add less of it' has no translation"),
        ("daemon/rule.c", " Add more of it.", "", "no longer in the source: 'Add more of it'"),
        (PO, "{2} s", "", f"'{FIRST}' has 2 values"),
    ],
)
def test_a_change_on_either_side_is_noticed(tree, path, old, new, complaint):
    (tree / path).write_text((tree / path).read_text("utf-8").replace(old, new), "utf-8")
    result = translations("--root", tree, "--check")

    assert result.returncode == 1 and complaint in result.stdout
