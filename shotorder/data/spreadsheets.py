"""Read an Excel workbook as the CSV that Excel would save, so that both give the same rows."""

import csv
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shotorder import limits
from shotorder.errors import InputError, brief, first_line

XLSX = ".xlsx"


def sheet_lines(name: str, path: Path) -> Iterator[str]:
    """Yield a line for each row of the workbook's one sheet, even for a cell of several lines."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > limits.WORKBOOK_BYTES:
            raise InputError(
                f"{name} unpacks to over the limit of {limits.WORKBOOK_BYTES >> 20:,} MiB; "
                "save it as CSV"
            )
        # From an open file, because a cached one's name has no ending.
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        shown = (x.name for x in workbook.sheets_metadata if x.visible == SheetVisibleEnum.Visible)
        sheets = [sheet for sheet in map(workbook.get_sheet_by_name, shown) if sheet.height]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise InputError(f"{name} is not a readable workbook: {first_line(error)}") from None
    if len(sheets) > 1:
        raise InputError(
            f"{name} has several sheets with data: {brief([sheet.name for sheet in sheets])}.\n"
            "Hide the others, or save the one that you want as a file of its own."
        )
    for row in sheets[0].to_python(skip_empty_area=False) if sheets else ():
        csv.writer(line := io.StringIO()).writerow(map(_text, row))
        yield line.getvalue()


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        # Excel keeps 15 digits, and stores a whole number as a float too.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else f"{cell:.15g}"
    return str(cell)
