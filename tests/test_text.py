"""The wording and rounding that every command shares."""

from dshlab.text import file_size, first_few, listed, mebibytes, percent, rounded_down


def test_lists():
    assert [listed("abc"[:n]) for n in range(4)] == ["", "a", "a and b", "a, b and c"]
    assert listed("ab", "or") == "a or b"
    assert [first_few("abc", most) for most in (2, 3)] == ["a, b and 1 more", "a, b, c"]


def test_sizes_and_shares():
    assert [file_size(size) for size in (1_234, 999_600)] == ["1.23 kB", "1 MB"]
    assert [mebibytes(mib) for mib in (1_023, 1_536)] == ["1,023 MiB", "1.5 GiB"]
    assert percent(0.1234) == "12%"


def test_a_limit_is_rounded_down_but_not_for_the_error_of_a_float():
    assert rounded_down(129_999) == 120_000
    assert rounded_down(0.7 + 0.1, 3) == 0.8
