"""The options of the ``ghmm-bayes`` command. Help texts are ASCII, because argparse prints them without conversion."""

import argparse
import re

import ghmm_bayes


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. It stores the name of the subcommand as ``command``."""
    parser = argparse.ArgumentParser(
        "ghmm-bayes",
        description="Compare labelling methods for two-state hidden Markov models, and label recordings.",
    )
    parser.add_argument("--version", action="version", version=ghmm_bayes.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=summary)

    _add_compare_options(add_command("compare", "run a simulation study that compares methods with the Bayes risk"))
    _add_risk_options(add_command("risk", "print exact long-sequence risks, without simulation"))
    _add_cluster_options(add_command("cluster", "fit a model to recordings, label them, and compare other methods"))
    return parser


def _add_compare_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", nargs="?", metavar="STUDY.toml", help="a study file; options override its settings")
    _add_study_settings(parser)
    parser.add_argument("--jobs", type=int, metavar="J", help="number of worker processes (default: one per core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask scheduler at this address")
    parser.add_argument(
        "--out",
        default="ghmm-results",
        metavar="DIR",
        help="the output directory; a study that is stored there is resumed (default: %(default)s)",
    )


def _add_study_settings(parser: argparse.ArgumentParser) -> None:
    """Add the options that correspond to keys of a study file."""
    parser.add_argument(
        "--snr",
        type=_parse_number_list,
        help="squared norms of theta, as in 0.25,1 (default: five values from 0.05 to 4)",
    )
    parser.add_argument("--delta", type=_parse_number_list, help="flip probabilities (default: 0.002,0.01)")
    parser.add_argument("--n", type=_parse_number_list, help="numbers of observations (default: 10000)")
    parser.add_argument("--d", type=_parse_number_list, help="numbers of channels (default: 2)")
    parser.add_argument(
        "--replicates",
        type=float,  # accepts 1e4
        metavar="R",
        help="simulated data sets per cell of the grid (default: 100, or at most 10000 with --precision)",
    )
    parser.add_argument(
        "--precision",
        type=float,
        metavar="FRACTION",
        help="add replicates until the relative standard error of each risk ratio is at most this",
    )
    parser.add_argument(
        "--methods",
        type=_parse_name_list,
        metavar="A,B",
        help="built-in names or module:function (default: all built-in methods except the clusterers)",
    )
    parser.add_argument("--seed", type=int, metavar="S", help="the random seed (default: 0)")
    parser.add_argument(
        "--generator",
        metavar="MODULE:FUNCTION",
        help="a function that simulates the data, replacing the built-in noise",
    )
    parser.add_argument(
        "--metrics",
        type=_parse_name_list,
        metavar="A,B",
        help="additional metrics: delay, false_flips, brier or module:function",
    )
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="the time limit for one call of a method")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="toml_lines",
        metavar="KEY=VALUE",
        help="any other key of a study file, as in --set 'tails=[4, inf]' or --set 'cells=[{n=100, delta=0.03}]'",
    )


def _add_risk_options(parser: argparse.ArgumentParser) -> None:
    snr_or_target = parser.add_mutually_exclusive_group(required=True)
    snr_or_target.add_argument("--snr", type=_parse_number_list, help="squared norms of theta, as in 0.25,1")
    snr_or_target.add_argument(
        "--target", type=_parse_number_list, metavar="RISK", help="print the snr that is required for these risks"
    )
    parser.add_argument("--delta", type=_parse_number_list, required=True, help="flip probabilities")
    parser.add_argument(
        "--methods", type=_parse_name_list, metavar="A,B", help="method names (default: all that have an exact risk)"
    )


def _add_cluster_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="delimited text, a workbook, .npy, .npz or Parquet")
    _add_reading_options(parser)
    parser.add_argument(
        "--noise",
        metavar="MODEL",
        help="the noise model, as in student+drift or poisson (default: selected from the data)",
    )
    parser.add_argument(
        "--ar-order",
        type=int,
        metavar="P",
        help="the autoregressive order; without --noise, this selects the classical Gaussian model",
    )
    parser.add_argument("--posterior", action="store_true", help="also sample the posterior with PyMC, and diagnose it")
    parser.add_argument(
        "--out", default="ghmm-clusters", metavar="DIR", help="the output directory (default: %(default)s)"
    )


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each keyword parameter of `read_recording`."""
    parser.add_argument(
        "--columns", type=_parse_name_list, metavar="NAME_OR_NUMBER,...", help="the signal columns; numbers start at 1"
    )
    parser.add_argument(
        "--truth",
        metavar="COLUMN",
        help="the column of true states, for scoring the methods; Stage=1,2 maps those values to the state +1",
    )
    parser.add_argument(
        "--time",
        metavar="COLUMN",
        help="the column that determines the sampling rate and the gaps, or none (default: detected)",
    )
    parser.add_argument("--rate", type=float, metavar="HZ", help="observations per second (default: from the times)")
    parser.add_argument("--sep", metavar="CHARACTER", help="the separator, such as , or ; or tab or space")
    parser.add_argument(
        "--decimal", metavar="CHARACTER", help="the decimal mark, . or , (the other may then separate thousands)"
    )
    parser.add_argument("--skip", type=int, default=0, metavar="LINES", help="number of lines to skip at the top")
    parser.add_argument("--encoding", metavar="NAME", help="the text encoding (default: UTF-8, UTF-16 or Windows-1252)")
    parser.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook (default: the only one with numbers)")


def _parse_name_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _parse_number_list(text: str) -> list[float]:
    """Parse comma-separated numbers. A leading zero, as in 0,01 or 1,000, shows that a comma was not a separator."""
    parts = _parse_name_list(text)
    if any(re.match(r"0\d", part) for part in parts):
        raise argparse.ArgumentTypeError(
            f"commas separate values, so write {text!r} with a decimal point and no thousands separator"
        )
    try:
        return [float(part) for part in parts]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a list of numbers such as 0.25,1; got {text!r}") from None
