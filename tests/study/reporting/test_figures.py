import matplotlib.pyplot as plt
import pytest

from ghmm_bayes.plots.style import assign_method_styles
from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS
from tests.study.helpers import run_study


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def regime_results():
    """Return a study with a sweep of k, in which n varies while nδ and snr/δ stay fixed."""
    cells = [
        {"n": n, "delta": expected_flips / n, "snr": 20 * expected_flips / n}
        for expected_flips in (10, 30)
        for n in (100, 300, 1000)
    ]
    methods = [{"method": "online_window", "sweep": {"k": [1, 4, 16]}}, "online_window"]
    return run_study(cells=cells, replicates=20, methods=methods)


def test_plot_has_one_panel_for_each_regime(regime_results):
    axes = regime_results.plot("risk")

    assert [ax.get_title() for ax in axes] == ["nδ = 10", "nδ = 30"]
    assert axes[0].figure.get_suptitle() == "d = 1, snr/δ = 20"
    assert axes[0].get_xlabel() == "observations n"


def test_plot_against_swept_option_draws_other_methods_as_horizontal_lines(regime_results):
    axes = regime_results.plot("risk", x="k")

    assert len(axes) == 6
    risks = regime_results.summary.query("n == 100 and delta == 0.1").set_index("method").risk
    plotted_y_values = {tuple(line.get_ydata()) for line in axes[0].lines}
    assert tuple(risks.filter(like="k=")) in plotted_y_values
    assert (risks["online_window"], risks["online_window"]) in plotted_y_values


def test_plot_rejects_unknown_x(regime_results):
    with pytest.raises(ValueError, match="Valid: n, d, snr, delta, k"):
        regime_results.plot(x="width")


def test_custom_methods_have_styles_distinct_from_each_other_and_from_builtin_methods():
    custom_names = [f"rule {index}" for index in range(40)]

    styles = assign_method_styles([*BUILTIN_METHODS, *custom_names])

    assert len({tuple(style.values()) for style in styles.values()}) == len(styles)
    for attribute in ("color", "marker"):
        builtin_values = {styles[name][attribute] for name in BUILTIN_METHODS}
        assert builtin_values.isdisjoint(styles[name][attribute] for name in custom_names)
