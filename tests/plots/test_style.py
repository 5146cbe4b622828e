"""Tests of method styles, and of the creation and saving of figures."""

import io
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest
from matplotlib.backends.backend_pdf import PdfPages

from ghmm_bayes.plots.style import assign_method_styles, create_figure, method_style, save_figure

TRUETYPE_MARKER = b"/CIDFontType2"
TYPE_3_MARKER = b"/Type3"

RC_PARAMS_SCRIPT = """
import io
import matplotlib as mpl

mpl.use("Agg")
original = dict(mpl.rcParams)

def assert_unchanged(step):
    changed_keys = [key for key, value in original.items() if mpl.rcParams[key] != value]
    assert not changed_keys, f"{step} changed {changed_keys}"

from ghmm_bayes import plots
assert_unchanged("importing")
ax = plots.trace([0.9, -1.1], [0.8, 0.1])
assert_unchanged("plotting")
ax.figure.savefig(io.BytesIO(), format="pdf")
assert_unchanged("saving")
"""


@pytest.fixture(autouse=True)
def use_default_font_type():
    with mpl.rc_context({"pdf.fonttype": 3}):
        yield


def test_plots_leave_rc_params_unchanged():
    # A new process is required, because this one has already imported the plots.
    process = subprocess.run([sys.executable, "-c", RC_PARAMS_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_created_figure_embeds_truetype_fonts(tmp_path):
    figure, _ = create_figure()
    figure.savefig(tmp_path / "figure.pdf")
    content = (tmp_path / "figure.pdf").read_bytes()
    assert TRUETYPE_MARKER in content
    assert TYPE_3_MARKER not in content


def test_created_figure_restores_font_type_after_failed_save(tmp_path):
    figure, _ = create_figure()
    with pytest.raises(FileNotFoundError):
        figure.savefig(tmp_path / "missing" / "figure.pdf")
    assert mpl.rcParams["pdf.fonttype"] == 3


def test_created_figure_uses_font_type_of_multipage_pdf():
    def render_multipage_pdf(figure):
        buffer = io.BytesIO()
        with PdfPages(buffer, metadata={"CreationDate": None}) as pages:
            pages.savefig(figure)
        return buffer.getvalue()

    figure, _ = create_figure(size=(4, 3))
    standard_figure, _ = plt.subplots(figsize=(4, 3), layout="constrained")
    assert render_multipage_pdf(figure) == render_multipage_pdf(standard_figure)


def test_save_figure_writes_each_destination_and_closes_figure(tmp_path):
    figure, _ = plt.subplots()
    buffer = io.BytesIO()
    save_figure(figure, buffer, tmp_path / "figure.png", tmp_path / "figure.pdf")
    assert buffer.getvalue().startswith(b"\x89PNG")
    assert (tmp_path / "figure.png").read_bytes() == buffer.getvalue()
    pdf_content = (tmp_path / "figure.pdf").read_bytes()
    assert TRUETYPE_MARKER in pdf_content
    assert TYPE_3_MARKER not in pdf_content
    assert not plt.fignum_exists(figure.number)


def test_method_styles_keep_builtin_style_beside_other_methods():
    assert assign_method_styles(["custom", "sign"])["sign"] == method_style("sign")


def test_method_styles_use_every_custom_color_before_repeating():
    styles = list(assign_method_styles(f"custom_{number}" for number in range(14)).values())
    assert len({style["color"] for style in styles[:7]}) == 7
    assert len({tuple(style.values()) for style in styles}) == 14
