"""What reaches a terminal or a pipe: tables, progress, suggested commands and the exit status."""

import os
import subprocess
import sys

import pytest

from dshlab import Recipe, generate
from dshlab.cli.output import print_table
from dshlab.progress import progress
from dshlab.text import shell_word

AWKWARD_PATHS = ["plain/log.zstd", "我的 会话", "it's", "$HOME `id`", "a;b&c", "*", "100%PATH%"]


def test_chinese_text_lines_up_in_a_table(capsys):
    print_table(["session", "seq"], [["会话\u3000一", 1], ["abcdefghij", 1000]])
    assert capsys.readouterr().out.splitlines() == [
        "session       seq",
        "会话\u3000一        1",
        "abcdefghij  1,000",
    ]


@pytest.mark.posix
@pytest.mark.parametrize("path", AWKWARD_PATHS)
def test_a_suggested_path_reaches_a_posix_command_whole(path):
    echoed = subprocess.check_output(["sh", "-c", f"printf %s {shell_word(path, 'sh')}"])
    assert echoed.decode() == path


@pytest.mark.parametrize(
    ("shell", "path", "quoted"),
    [
        ("cmd", r"C:\我的 会话\$a&b", r'"C:\我的 会话\$a&b"'),
        ("cmd", r"C:\%PATH%", r'"C:\\"^%"PATH"^%'),
        ("powershell", r"C:\it's $a", r"'C:\it''s $a'"),
        ("pwsh", "a\u2019b", "'a\u2019\u2019b'"),
        ("bash", r"C:\Users\me", r"'C:\Users\me'"),
    ],
)
def test_a_suggested_path_is_quoted_for_each_shell_on_windows(shell, path, quoted):
    assert shell_word(path, shell) == quoted


@pytest.mark.parametrize("option", [[], ["--json"]])
def test_a_closed_pipe_leaves_the_exit_status_of_the_findings(tmp_path, option):
    log = generate(Recipe(500, fault="dangling-call"), tmp_path / "log.zstd").path
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "dshlab", "scan", log, *option]
    run = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (run.returncode, run.stderr) == (1, b"")


@pytest.fixture
def work(monkeypatch, capsys):
    """Take a number of one-second steps on a pretended clock, and give what was shown."""

    def run(steps, total):
        now_s = [0]
        monkeypatch.setattr("dshlab.progress.monotonic", lambda: now_s[0])
        with progress("study", total) as bar:
            for now_s[0] in range(1, steps + 1):
                bar.update()
        out, err = capsys.readouterr()
        assert out == ""
        return err

    return run


def test_a_log_gets_nothing_from_short_work_and_a_few_whole_lines_from_long_work(work):
    assert work(25, total=25) == ""
    assert work(65, total=None).endswith("\nstudy: 60 runs done in 60 seconds\n")
    shown = work(600, total=600)
    assert shown.count("\n") < 25
    assert "\r" not in shown
    assert "\nstudy: 50% done, about 5 minutes left\n" in shown


def test_a_terminal_gets_one_line_that_is_cleared_at_the_end(work, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = work(10, total=10)
    assert "study: 30% done, about 7 seconds left" in shown
    assert "\n" not in shown
    assert shown.endswith(" \r")
    assert work(0, total=10) == ""
    assert "study: working" in work(0, total=None)
