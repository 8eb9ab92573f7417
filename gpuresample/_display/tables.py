"""Results as tables, for a terminal, a notebook or pandas."""

import html
from typing import Any

import numpy as np

from gpuresample._backend import from_tensors, on_host

from .plots import axes

_MAX_ROWS = 20


class Tabular:
    """A result with a title and columns of equal length."""

    def _title(self) -> str:
        raise NotImplementedError

    def _table(self) -> dict[str, Any]:
        raise NotImplementedError

    def _shown(self) -> dict[str, Any]:
        return self._table()

    def to_frame(self) -> Any:
        """Return the table as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame({name: on_host(column) for name, column in self._table().items()})

    def plot(self, ax: Any = None) -> Any:
        """Draw the result on matplotlib axes, new ones by default, and return them."""
        from_tensors(self)._draw(ax := axes(ax))
        return ax

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError

    def _cells(self) -> tuple[list[list[str]], str]:
        """Return the columns as text, each under its name, and a note on the rows left out."""
        columns = {name: on_host(column) for name, column in self._shown().items()}
        hidden = len(next(iter(columns.values()))) - _MAX_ROWS
        cells = [[name, *map(_text, column[:_MAX_ROWS])] for name, column in columns.items()]
        return cells, f"... and {hidden:,} more; see to_frame()" if hidden > 0 else ""

    def __repr__(self) -> str:
        cells, note = self._cells()
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        lines = [self._title(), *("  ".join(row) for row in zip(*padded, strict=True)), note]
        return "\n".join(lines).rstrip("\n")

    def _repr_html_(self) -> str:
        cells, note = self._cells()
        rows = "".join(
            "<tr>" + "".join(_element("td" if number else "th", cell) for cell in row) + "</tr>"
            for number, row in enumerate(zip(*cells, strict=True))
        )
        return f"{_element('p', self._title())}<table>{rows}</table>{html.escape(note)}"


def _text(cell: Any) -> str:
    return f"{cell:.6g}" if isinstance(cell, float | np.floating) else str(cell)


def _element(tag: str, text: str) -> str:
    # Notebooks typeset what lies between two dollar signs, unless an element parts them.
    return f"<{tag}>{html.escape(text).replace('$', '<span>$</span>')}</{tag}>"
