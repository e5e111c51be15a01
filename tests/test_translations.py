"""Each Chinese page gives the same commands, names and figures as the English one."""

import re
from collections import Counter
from pathlib import Path

import pytest

from dshlab.report.words import WORDS

ROOT = Path(__file__).parents[1]
TRANSLATIONS = {
    "README.md": "README.zh.md",
    "docs/session-hangs.md": "docs/zh/session-hangs.md",
    "docs/session-fails.md": "docs/zh/session-fails.md",
}
BLOCK = re.compile(r"^```\w+\n(.*?)^```", re.S | re.M)


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def commands(text):
    return [
        line.split("#")[0].strip() for code in BLOCK.findall(text) for line in code.splitlines()
    ]


def names_and_figures(text):
    prose = re.sub(r"\]\(.*?\)|^## 术语.*?(?=^## )", "", BLOCK.sub("", text), flags=re.S | re.M)
    return Counter(re.findall(r"`[^`]+`|\d+(?:[.,]\d+)*(?: (?:ms|s|MB)\b)?", prose, re.ASCII))


@pytest.mark.parametrize(("english", "chinese"), TRANSLATIONS.items())
def test_a_translation_has_the_same_commands_and_figures(english, chinese):
    assert commands(read(english))
    assert commands(read(chinese)) == commands(read(english))
    assert names_and_figures(read(chinese)) == names_and_figures(read(english))


@pytest.mark.parametrize("chinese", TRANSLATIONS.values())
def test_a_translation_is_marked_and_linked_from_the_first_screen(chinese):
    assert "本页由模型翻译" in read(chinese)[:100]
    assert f"]({chinese})" in "".join(read("README.md").splitlines()[:25])


@pytest.mark.parametrize("guide", ["docs/session-hangs.md", "docs/session-fails.md"])
def test_the_phrases_that_a_guide_explains_are_ones_that_the_commands_print(guide):
    source = "".join(map(read, ROOT.glob("lab/dshlab/**/*.py")))
    phrases = re.findall(r"`([A-Za-z][a-z ]+:?)`", BLOCK.sub("", read(guide)))
    printed = [phrase for phrase in phrases if not phrase.startswith("dshlab")]
    assert len(printed) > 5
    assert [phrase for phrase in printed if phrase not in source] == []


def test_the_docs_and_the_reports_define_the_same_words():
    rows = dict(re.findall(r"^\| (\w+) \| (.+) \|$", read("docs/words.md"), re.M)[1:])
    assert rows == WORDS
    assert all(f"| {word} |" in read("README.zh.md") for word in WORDS)
