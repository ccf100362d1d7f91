"""A report's figures and tables as files of their own."""

from collections.abc import Collection, Mapping
from pathlib import Path

from shotorder.atomic import replacing, write_atomically
from shotorder.report.figures import Picture
from shotorder.report.numbers import counted
from shotorder.report.page import figure_bytes
from shotorder.report.table import ReportTable

EXPORTS = "export"


def write_exports(
    out: Path, pictures: Mapping[str, Picture], tables: Mapping[str, ReportTable], within: str = ""
) -> list[Path]:
    """Into the report's folder of exports, or a folder `within` it. Returns the files."""
    folder, written = out / EXPORTS / within, []
    for name, picture in pictures.items():
        for kind in ("svg", "pdf"):
            written.append(folder / f"{name}.{kind}")
            with replacing(written[-1]) as file:
                file.write(figure_bytes(picture.figure, kind))
    for name, table in tables.items():
        written.append(folder / f"{name}.csv")
        write_atomically(written[-1], table.as_csv())
    return written


def left_over(out: Path, written: Collection[Path]) -> list[str]:
    """A sentence on files that may pass for this export's, but could be about other runs."""
    folder = out / EXPORTS
    found = {x for x in folder.rglob("*") if x.suffix in (".csv", ".svg", ".pdf")} - set(written)
    if not found:
        return []
    example = min(found).relative_to(folder).as_posix()
    return [
        f"{folder} also holds {counted(len(found), 'file')} that this report didn't write, such "
        f"as {example}. Take care not to mix them with this report's."
    ]
