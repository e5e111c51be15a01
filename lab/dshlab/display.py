"""How results look in a notebook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from dshlab.text import number

if TYPE_CHECKING:
    from pandas import DataFrame

_STYLE = "<style>table.dshlab td, table.dshlab th { text-align: left !important }</style>"


class Tabular:
    """Mixin for a result that is at heart a table. It suits structs and dataclasses alike."""

    __slots__ = ()

    def table_rows(self) -> Sequence[object]:
        """The structs, dataclasses or dicts that make up the rows; by default the result itself."""
        return [self]

    def table_columns(self) -> Sequence[str] | None:
        """The columns to keep, also when there are no rows; by default all that the rows have."""
        return None

    def to_frame(self) -> "DataFrame":
        import pandas as pd

        columns = self.table_columns()
        rows = msgspec.to_builtins(list(self.table_rows()), enc_hook=str)
        return pd.DataFrame(rows, columns=None if columns is None else list(columns))

    def _repr_html_(self) -> str:
        # The class keeps MathJax from reading a `$` in an id as a formula.
        classes = "dshlab tex2jax_ignore mathjax_ignore"
        return _STYLE + self.to_frame().to_html(
            index=False, max_rows=30, na_rep="", float_format=number, classes=classes
        )
