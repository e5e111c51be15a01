"""An error keeps the words of its code, and nothing that it quotes."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab.harness.quoting import fixed_words

CODE = """
// The user said yes, and so on.
import pad from 'left-pad'
const role = 'user', answer = "yes"
if (!store.events.prepare) throw new Error(`cannot index "${text}": the index is full`)
if (!ready) throw new Error('boom')
throw new Error('索引已经损坏' + text)
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    file = tmp_path_factory.mktemp("code") / "plugin.mjs"
    file.write_text(CODE, encoding="utf-8")
    return [file]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('cannot index "yes": the index is full', 'cannot index "[left out]": the index is full'),
        ('cannot index "The user said"', 'cannot index "[left out]"'),
        ('cannot index "PIN 4711!"', 'cannot index "[left out]"'),
        ("索引已经损坏我的密码是一二三", "索引已经损坏[left out]"),
        ("Error: boom", "Error: boom"),
        ("TypeError: store.events is not a function", "TypeError: store.events is not a function"),
        ("my.salary is not a function", "[left out] is not a function"),
        ("Cannot find package 'left-pad'", "Cannot find package 'left-pad'"),
        ('"Note that "... is not valid JSON', '"[left out] "... is not valid JSON'),
        (
            "Cannot read properties of null (reading 'prepare')",
            "Cannot read properties of null (reading 'prepare')",
        ),
        (
            "Cannot read properties of null (reading 'hunter2')",
            "Cannot read properties of null (reading '[left out]')",
        ),
        (
            "ENOENT: no such file or directory, open '/home/me/plan'",
            "ENOENT: no such file or directory, [left out]'",
        ),
    ],
)
def test_only_fixed_words_are_shown(code, message, shown):
    assert fixed_words(message, code) == shown


@given(st.text("QZJ7密 ", min_size=1, max_size=30))
def test_no_form_of_a_quotation_gets_through(code, text):
    forms = (text, text[::-1], base64.b16encode(text.encode()).decode())
    shown = fixed_words(f'cannot index "{" ".join(forms)}"', code)
    assert shown == 'cannot index "[left out]"' or shown == 'cannot index " [left out]"'
