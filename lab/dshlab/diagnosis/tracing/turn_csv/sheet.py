"""A CSV file as named columns of text, whatever its separator, title rows and letter case."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dshlab.log.errors import LabError

MAX_BYTES = 128 * 2**20  # About a million turns.
_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 100


@dataclass(frozen=True, slots=True)
class Sheet:
    path: Path
    separator: str
    columns: dict[str, Sequence[str]]
    lines: list[int]  # Each row's line in the file.
    skipped_lines: list[int]  # Rows such as totals and footnotes, which hold no record.

    def error(self, column: str, cell: str, problem: str) -> LabError:
        """Name the first row that holds this cell."""
        return self.row_error(self.columns[column].index(cell), f"{column} {cell[:60]!r} {problem}")

    def row_error(self, row: int, problem: str) -> LabError:
        return LabError(f"{self.path}, line {self.lines[row]}: {problem}.")


def read_sheet(
    path: Path, required: Sequence[str], optional: Sequence[str], markers: Sequence[str]
) -> Sheet:
    """Read the named columns. A row is a record if any of its `markers` columns is filled."""
    text = io.StringIO(_read_text(path), newline=None)
    header_line, separator, header = _find_header(path, text, required)
    names = [_plain_name(cell) for cell in header]
    wanted = [name for name in (*required, *optional) if name in names]
    if repeated := [name for name in wanted if names.count(name) > 1]:
        raise LabError(f"{path}, line {header_line}: the column {repeated[0]} appears twice.")

    width, marker_places = len(names), [names.index(name) for name in markers]
    first_marker = marker_places[0]
    # Some programs drop a row's empty last cells. A shorter row than this was cut off.
    shortest = max(names.index(name) for name in required[:-1]) + 1
    rows, lines, skipped = [], [], []
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            line, length = header_line + reader.line_num, len(row)
            if length != width or not row[first_marker].strip():
                if "".join(row[width:]).strip():
                    raise LabError(
                        f"{path}, line {line}: {length} cells under a header of {width}. "
                        f"A value that contains {separator!r} must be in quotes."
                    )
                row = (row + [""] * width)[:width]
                if not any(row[place].strip() for place in marker_places):
                    skipped += [line] if "".join(row).strip() else []
                    continue
                if length < shortest:
                    raise LabError(f"{path}, line {line}: only {length} cells of {width}.")
            if row[first_marker] != header[first_marker]:  # Joined files repeat the header.
                rows.append(row)
                lines.append(line)
    except csv.Error as error:
        raise LabError(f"{path}, line {header_line + reader.line_num}: {error}.") from None
    cells = list(zip(*rows, strict=True)) or [()] * width
    return Sheet(
        path, separator, {name: cells[names.index(name)] for name in wanted}, lines, skipped
    )


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LabError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))  # PowerShell's `>` writes UTF-16.
    except UnicodeDecodeError:
        raise LabError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise LabError(f"{path} cannot be read: {error.strerror}.") from None


def _find_header(
    path: Path, text: io.StringIO, required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Consume lines up to the header. Return its number, its separator and its cells."""
    missing = list(required)
    for number, line in enumerate(islice(text, _MAX_LINES_ABOVE_HEADER), 1):
        for separator in _SEPARATORS:
            start = [line[: csv.field_size_limit()]]
            cells = next(csv.reader(start, delimiter=separator, skipinitialspace=True))
            names = set(map(_plain_name, cells))
            lacking = [name for name in required if name not in names]
            if not lacking:
                return number, separator, cells
            missing = min(missing, lacking, key=len)
    raise LabError(
        f"{path} has no header row with the column{'s' * (len(missing) > 1)} "
        f"{', '.join(missing)}. It should be UTF-8 CSV as `dshlab trace --csv` writes it."
    )


def _plain_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")
