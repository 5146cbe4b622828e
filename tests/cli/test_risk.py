"""``ghmm-bayes risk``."""

from ghmm_bayes.cli import main


def test_risk_prints_exact_risks(capsys):
    assert main("risk --snr 0.25 --delta 0.01".split()) == 0
    assert "0.02969" in capsys.readouterr().out


def test_risk_prints_required_snr_for_target(capsys):
    # The risk of the sign rule is Φ(−√snr), and Φ(−1) = 0.158655.
    assert main("risk --target 0.158655 --delta 0.01 --methods sign".split()) == 0
    header, first_row = capsys.readouterr().out.splitlines()[:2]
    assert header.split()[-1] == "snr"
    assert first_row.split()[-1] == "1"
