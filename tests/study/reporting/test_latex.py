import re
import shutil
import subprocess

import numpy as np
import pytest

from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS
from tests.study.helpers import run_study

ALL_METHODS_STUDY = {"methods": sorted(BUILTIN_METHODS.keys() - {"pymc"})}
OVERSIZED_TABLE_STUDY = {
    "methods": [{"method": "online_window", "name": "W" * 60 + " λ_1 & 100%", "sweep": {"k": range(1, 40)}}],
    "metrics": ["delay"],
    "n": 300,
    "snr": np.geomspace(0.01, 40, 13),
    "delta": 0.05,
}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
@pytest.mark.parametrize(
    "options",
    [pytest.param(ALL_METHODS_STUDY, id="all methods"), pytest.param(OVERSIZED_TABLE_STUDY, id="oversized table")],
)
def test_latex_tables_compile_and_fit_page(options, tmp_path):
    tables = run_study(**options, d=2, replicates=3).to_latex()
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + tables + r"\end{document}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")

    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)

    log = (tmp_path / "paper.log").read_text("latin-1")
    assert not re.findall("Overfull.*|Float too large.*|.*multiply defined", log)
    assert tables.count(r"\label{") == tables.count(r"\begin{table}")
