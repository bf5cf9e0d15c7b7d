"""Plain-text tables."""

from collections.abc import Sequence

Row = Sequence[object]


def table(header: Row, rows: Sequence[Row], total: Row | None = None) -> str:
    """Columns of numbers are aligned to the right, and the rest to the left."""
    body = [*rows, total] if total else list(rows)
    numeric = [any(isinstance(row[i], int | float) for row in body) for i in range(len(header))]
    cells = [[spell_cell(value) for value in row] for row in (header, *body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    if total:
        cells.insert(-1, cells[1])
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )


def spell_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
