"""Plain-text tables for the reprs of results."""

from collections.abc import Mapping, Sequence
from typing import Any


def text_table(title: str, columns: Mapping[str, Sequence[Any] | Any], most_rows: int) -> str:
    size = len(next(iter(columns.values())))
    cells = [
        [name, *(cell if isinstance(cell, str) else f"{cell:.6g}" for cell in column[:most_rows])]
        for name, column in columns.items()
    ]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    lines = [title, *("  ".join(row) for row in zip(*padded, strict=True))]
    if size > most_rows:
        lines.append(f"... and {size - most_rows:,} more; see to_frame()")
    return "\n".join(lines)
