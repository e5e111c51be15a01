"""Edits to a patch file, made exactly as their sentence says."""

import pytest
import yaml

from dshlab.harness.home.config_files import read_config
from dshlab.harness.home.patch_edits import append_edit, disabling_edit, file_for_row
from planted import follow, make_profile

ROW = {"id": "a: b", "disabled": True}
OLD = {"id": "old", "config": {"x": 1}}


@pytest.mark.parametrize(
    ("text", "before"),
    [
        (None, []),
        ("", []),
        ("# Nothing yet.", []),
        ("[]", []),
        ("\ufeff# Yours.\r\n[]\r\n", []),
        ("---\n  [ ]\n", []),
        ("- id: old\n  config: {x: 1}", [OLD]),
        ("  - id: old\r\n    config:\r\n      x: 1\r\n", [OLD]),
        ('[\n  {"id": "old", "config": {"x": 1}},\n]\n', [OLD]),
    ],
)
def test_a_row_is_added_after_all_others(tmp_path, text, before):
    file = tmp_path / "cordis.patch.yml"
    if text is not None:
        file.write_bytes(text.encode())
    edit = append_edit(file, [ROW])
    follow(edit.instruction(str(file)), edit.text)
    assert yaml.safe_load(file.read_bytes()) == [*before, ROW]


@pytest.mark.parametrize(
    "text",
    [
        "- insert:\n    - name: ./a/p.mjs\n    - config: {x: 1}\n      name: ./b/p.mjs",
        '[{"insert": [{"name": "./a/p.mjs"}, {"config": {"x": 1}, "name": "./b/p.mjs"}]}]',
    ],
)
def test_a_row_without_an_id_is_disabled_where_it_stands(tmp_path, text):
    profile = make_profile(tmp_path, patch=text)
    edit = disabling_edit(profile, "p.mjs", 2, None)
    follow(edit.instruction(str(edit.file)), edit.text)
    first, second = yaml.safe_load(edit.file.read_bytes())[0]["insert"]
    assert (first.get("disabled"), second["disabled"], second["config"]) == (None, True, {"x": 1})


def test_a_patch_that_only_dsh_can_parse_is_added_to(tmp_path):
    file = tmp_path / "cordis.patch.yml"
    file.write_text("- id: a\t# Why.\n  config: {args: [-y, https://h/sse?x=1, https://h:?]}\n")
    assert append_edit(file, [ROW]).action == "append"


def test_a_comment_in_another_encoding_is_passed_over_as_dsh_does(tmp_path):
    file = tmp_path / "cordis.patch.yml"
    file.write_bytes("# 我的配置\r\n[] # 空\r\n".encode("gbk"))
    edit = append_edit(file, [ROW])
    assert (edit.action, edit.line, read_config(file)) == ("replace", 2, [])


def test_the_homes_patch_has_the_last_word_on_its_rows(tmp_path):
    profile = make_profile(tmp_path)
    (tmp_path / "cordis.patch.yml").write_text("- insert: [{id: a, name: x}]\n- id: b\n")
    assert [file_for_row(profile, row).parent for row in "abc"] == [tmp_path, tmp_path, profile]
