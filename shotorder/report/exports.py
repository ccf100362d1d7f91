"""A report's figures and tables as files of their own."""

from collections.abc import Mapping
from pathlib import Path

from shotorder.atomic import replacing, write_atomically
from shotorder.report.figures import Picture
from shotorder.report.page import figure_bytes
from shotorder.report.table import ReportTable

EXPORTS = "export"


def write_exports(
    out: Path, pictures: Mapping[str, Picture], tables: Mapping[str, ReportTable]
) -> None:
    for name, picture in pictures.items():
        for kind in ("svg", "pdf"):
            with replacing(out / EXPORTS / f"{name}.{kind}") as file:
                file.write(figure_bytes(picture.figure, kind))
    for name, table in tables.items():
        write_atomically(out / EXPORTS / f"{name}.csv", table.as_csv())
