"""Columns of numbers as spreadsheets write them: grouped, with decimal commas, or rounded."""

import math
import re
from collections.abc import Sequence

from dshlab.diagnosis.tracing.turn_csv.sheet import Sheet

BLANKS = frozenset({"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "none", "null"})
_LARGEST = 2**53
_SPACERS = re.compile(r"[\s'\u2019]")
_NUMBER = {
    decimal: re.compile(
        rf"\+?(?P<whole>\d+|[1-9]\d{{0,2}}(?:\{group}\d{{2,3}})*\{group}\d{{3}}|(?=\{decimal}\d))"
        rf"(?:\{decimal}(?P<fraction>\d*))?(?:[eE](?P<power>[+-]?\d{{1,3}}))?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_ROUNDED = re.compile(r"\d(?:[.,](\d*))?[eE]\+?(\d{1,3})")


def is_rounded(cell: str) -> bool:
    """Whether digits were lost to scientific notation, as in 1.78712E+12."""
    match = _ROUNDED.fullmatch(cell.strip())
    return bool(match and len(match[1] or "") < int(match[2]))


def read_numbers(
    sheet: Sheet, counts: Sequence[str], measures: Sequence[str]
) -> dict[str, list[float | None]]:
    """Read the columns, none negative and the `counts` whole, by one decimal mark for the file."""
    numbers: dict[str, list[float | None]] = {}
    readings: dict[str, dict[str, dict[str, float | None]]] = {}
    for name in (*counts, *measures):
        cells = sheet.columns[name]
        digits = "".join(cells)
        if digits.isascii() and digits.isdigit() and max(map(len, cells)) < 16:
            numbers[name] = [int(cell) if cell else None for cell in cells]
        else:
            whole = name in counts
            readings[name] = {cell: _readings(cell, whole) for cell in dict.fromkeys(cells)}
    mark = _decimal_mark(sheet, readings, counts)
    for name, of_cell in readings.items():
        numbers[name] = [of_cell[cell][mark] for cell in sheet.columns[name]]
    return numbers


def _readings(cell: str, whole: bool) -> dict[str, float | None]:
    """The cell's value under each decimal mark that makes sense of it."""
    if cell.strip().lower() in BLANKS:
        return {".": None, ",": None}
    found: dict[str, float | None] = {}
    text = _SPACERS.sub("", cell if whole else cell.strip().removesuffix("ms"))
    for mark, pattern in _NUMBER.items():
        if match := pattern.fullmatch(text):
            digits = match["whole"].replace(",", "").replace(".", "")
            value = float(f"0{digits}.{match['fraction'] or ''}e{match['power'] or 0}")
            if value <= _LARGEST and not (whole and value % 1) and not is_rounded(text):
                found[mark] = value if value % 1 else math.floor(value)
    return found


def _decimal_mark(
    sheet: Sheet, readings: dict[str, dict[str, dict[str, float | None]]], counts: Sequence[str]
) -> str:
    """The mark that every cell allows. Where both do and disagree, only `trace`'s own is safe."""
    possible = {".", ","}
    ambiguous = None
    for name, of_cell in readings.items():
        for cell, found in of_cell.items():
            if not found:
                raise sheet.error(name, cell, _fault(cell, name in counts))
            possible &= found.keys()
            if not possible:
                problem = "uses '.' or ',' in another way than the file's other numbers"
                raise sheet.error(name, cell, problem)
            if ambiguous is None and len(found) == 2 and found["."] != found[","]:
                ambiguous = (name, cell)
    if len(possible) == 2 and ambiguous and sheet.separator != ",":
        problem = "could hold a decimal mark or a thousands separator. Save it without separators"
        raise sheet.error(*ambiguous, problem)
    return max(possible)  # The point, if both.


def _fault(cell: str, whole: bool) -> str:
    if is_rounded(cell):
        return "lost digits to scientific notation. Format the column as Number, from a new trace"
    return f"is not a {'whole ' * whole}number from 0 up"
