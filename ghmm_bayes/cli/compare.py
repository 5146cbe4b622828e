"""``ghmm-bayes compare``: run a simulation study."""

from pathlib import Path
from typing import Any

from ghmm_bayes.study.api import compare
from ghmm_bayes.study.design.parsing import parse_toml
from ghmm_bayes.utils.formatting import spell_out_symbols


def run_command(study: str | None, out: str, toml_lines: list[str], **options: Any) -> None:
    """Run or resume a study, and print its tables.

    Parameters
    ----------
    study : str or None
        Path of a TOML file with the settings of the study.
    out : str
        The output directory.
    toml_lines : list of str
        The values of ``--set``. They override the study file.
    **options
        Keyword arguments of `compare`, or None for an option that was omitted. They override `toml_lines`.
    """
    settings = parse_toml("\n".join(toml_lines).encode(), " ".join(f"--set {line!r}" for line in toml_lines))
    for key in ("out", "study"):
        if key in settings:
            raise ValueError(f"--set accepts only the keys of a study file; got {key!r}")
    settings.update({key: value for key, value in options.items() if value is not None})

    results = compare(study, out=out, **settings)
    print(results)
    report_path = Path(out, "report.html")
    print(spell_out_symbols(f"The report is {report_path}. Its directory also has summary.csv and all result rows."))
