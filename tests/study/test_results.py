import html

import numpy as np
import pytest

from tests.study.helpers import get_method_values, run_small_study


def test_difference_is_mean_of_paired_expected_losses():
    results = run_small_study(methods=["sign", "viterbi"])
    sign_losses = get_method_values(results, "sign", "expected_loss")
    viterbi_losses = get_method_values(results, "viterbi", "expected_loss")
    differences = sign_losses - viterbi_losses

    estimate = results.difference("sign", "viterbi").iloc[0]

    assert estimate.difference == pytest.approx(differences.mean())
    assert estimate.difference_se == pytest.approx(differences.std(ddof=1) / np.sqrt(len(differences)))


def test_results_without_errors_report_only_upper_limit(tmp_path):
    results = run_small_study(snr=30, delta=0.01, methods=["sign"], out=tmp_path)
    row = results.summary.iloc[-1]

    assert row.counted_risk == 0
    assert 0 < row.exact_risk < row.risk_high
    assert np.isnan([row.risk_se, row.ratio_se, row.ratio_high]).all()
    assert row.few_flips
    assert results.difference("sign", "bayes_online").difference_high.isna().all()
    assert "too few errors" in repr(results)
    assert "< 0.00075" in html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
