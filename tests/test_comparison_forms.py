"""A paper-sized table of runs as Markdown, LaTeX and a figure."""

import shutil
import subprocess

import numpy as np
import pytest
from test_comparing import ODD_NAMES, markdown_rows

from shotorder.report import page
from shotorder.report.comparison.figures import pictures
from shotorder.report.comparison.markup import as_latex, as_markdown
from shotorder.report.comparison.matrix import matrix
from shotorder.stats.comparison import Cell, Comparison


def paper_sized():
    """10 tasks by 8 models, with one cell missing."""
    tasks = [*ODD_NAMES, *(f"task {n}" for n in range(7))]
    models = [*(f"Some-Model-{n}B-Instruct" for n in range(5)), *ODD_NAMES]
    rng, cells = np.random.default_rng(0), []
    for task in tasks:
        for model in models:
            scores, rates = rng.uniform(0.4, 0.9, 6), {"set": 0.2, "order": 0.1}
            cells.append(
                Cell(
                    name=f"{model} on {task}",
                    task=task,
                    model=model,
                    plan_sha256="",
                    items=500,
                    conditions=6,
                    few_shot=True,
                    levels={"set": 2, "order": 3},
                    mean=scores.mean(),
                    worst=scores.min(),
                    best=scores.max(),
                    interval=[0, 1],
                    accuracies=scores.tolist(),
                    collapsed_conditions=3 if len(cells) == 9 else 2,
                    flip_rates=rates,
                    flip_rate_intervals={x: [0.7 * rate, 1.3 * rate] for x, rate in rates.items()},
                )
            )
    return Comparison(cells[:-1], [])


def test_names_stay_text_in_markdown_and_a_collapse_is_marked():
    rows = markdown_rows(as_markdown(matrix(paper_sized())))
    assert rows[0][-3:] == ODD_NAMES and {len(row) for row in rows} == {10}
    assert [row[0].rstrip("\N{DAGGER}") for row in rows[1:16:5]] == ODD_NAMES
    marked = [(n, k) for n, row in enumerate(rows) for k, x in enumerate(row) if "‡" in x]
    assert marked == [(6, 3)]


@pytest.mark.filterwarnings("error")
def test_a_papers_figure_has_room_for_every_run():
    with page.drawing():
        figure = dict(pictures(paper_sized()))["comparison"].figure
        figure.draw_without_rendering()
    means = [x for axes in figure.axes for x in axes.lines if x.get_marker() == "o"]
    assert len(figure.axes) == 10 and len(means) == 79
    assert min(axes.bbox.width for axes in figure.axes) > 0.9 * figure.dpi


@pytest.mark.skipif(
    not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs pdflatex and pdftotext"
)
def test_latex_compiles_onto_one_page_and_names_stay_text(tmp_path):
    (tmp_path / "table.tex").write_text(as_latex(matrix(paper_sized())))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert "(1 page" in log and "Overfull" not in log and "too large" not in log
    subprocess.run(["pdftotext", "-layout", "paper.pdf"], cwd=tmp_path, check=True)
    text = "".join((tmp_path / "paper.txt").read_text().split())
    for shown in (r"[x]\input{y}5%#1", "a--b", "CAPTION", "=1+1<b>", "[U+03B2][U+8BED]"):
        assert shown in text
