import html
import re

import pandas as pd
import pytest

from tests.study.helpers import run_small_study


@pytest.mark.parametrize(
    ("name", "expected_csv_name"),
    [
        pytest.param("<b>x_1&</b>", "<b>x_1&</b>", id="html"),
        pytest.param("=1+1", "'=1+1", id="spreadsheet formula"),
        pytest.param(r"_$\frac$ 100%", r"_$\frac$ 100%", id="latex"),
    ],
)
def test_method_name_is_escaped_in_every_output_format(name, expected_csv_name, tmp_path):
    results = run_small_study(methods=[{"method": "sign", "name": name}], out=tmp_path)

    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in report
    assert "<b>" not in results._repr_html_()
    assert name in html.unescape(report)
    assert not re.search(r"""(src|href)=["'](?!data:)""", report)  # the report is self-contained

    assert pd.read_csv(tmp_path / "summary.csv").method[1] == expected_csv_name

    _, latex_after_heading = results.to_latex("ratio").split("{online}} \\\\\n")
    latex_name = latex_after_heading.split(" & ")[0]
    assert not re.search(r"(?<!\\)[<>&_$%]|\\frac", latex_name)
