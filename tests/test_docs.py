"""Tests of the manual: its examples, its links, and the doctests of the package.

The Python blocks of a page run in order in one namespace. A comment at the end of a top-level ``print`` call states its
output, as in ``print(risk)  # 0.0297``. Decimal numbers are compared to the digits shown, and integers and text
exactly. Any other comment that contains a digit is an error, so that no stated value goes unchecked.
"""

import ast
import contextlib
import doctest
import importlib
import io
import json
import re
import tokenize
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import ghmm_bayes as gb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
PACKAGE_FILES = sorted(ROOT.glob("ghmm_bayes/**/*.py"))

CODE_BLOCK_PATTERN = re.compile(r"^```(?P<language>\S*)\n(?P<code>.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER_PATTERN = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
HEADING_PATTERN = re.compile(r"^#+ (.+)$", re.MULTILINE)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!https?:)([^)]+)\)")
MANUAL_PATH_PATTERN = re.compile(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?")
SOURCE_PATH_PATTERN = re.compile(r"\b(?:ghmm_bayes|comparisons|tests)/[\w/]+\.py\b")


def get_relative_path(path):
    return path.relative_to(ROOT).as_posix()


def read_markdown(path):
    """Return the text of a Markdown file, or of the Markdown cells of a notebook."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".ipynb":
        return text
    cells = json.loads(text)["cells"]
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def read_prose(path):
    return CODE_BLOCK_PATTERN.sub("", read_markdown(path))


def read_code_blocks(page, language):
    blocks = CODE_BLOCK_PATTERN.finditer(read_markdown(page))
    return [block["code"] for block in blocks if block["language"] == language]


def select_pages_with_code(language):
    return [page for page in PAGES if read_code_blocks(page, language)]


def find_comments(source):
    """Return the text of each comment in the Python `source`, keyed by line number."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return {token.start[0]: token.string.lstrip("# ") for token in tokens if token.type == tokenize.COMMENT}


def is_print_call(statement):
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Name(id="print"))):
            return True
    return False


def is_same_number(actual, expected):
    """Return whether the numeral `actual` equals `expected`, after rounding unless `expected` is an integer."""
    error = abs(Decimal(actual) - Decimal(expected))
    if expected.lstrip("-").isdigit():
        return error == 0
    last_digit_value = Decimal(10) ** Decimal(expected).as_tuple().exponent
    return error <= last_digit_value / 2


def mask_numbers(text):
    """Replace each number in `text` by a placeholder, and remove the whitespace, which NumPy uses to pad arrays."""
    return "".join(NUMBER_PATTERN.sub("<number>", text).split())


def is_expected_output(actual, expected):
    if mask_numbers(actual) != mask_numbers(expected):
        return False
    number_pairs = zip(NUMBER_PATTERN.findall(actual), NUMBER_PATTERN.findall(expected), strict=True)
    return all(is_same_number(actual_number, expected_number) for actual_number, expected_number in number_pairs)


def run_example(source):
    """Execute the Python `source`, and return a message for each comment that is wrong or cannot be checked."""
    comments = find_comments(source)
    namespace = {"__name__": "__main__"}
    errors = []
    for statement in ast.parse(source).body:
        code = compile(ast.Module([statement], type_ignores=[]), "<example>", "exec")
        if not is_print_call(statement) or statement.end_lineno not in comments:
            exec(code, namespace)
            continue
        expected = comments.pop(statement.end_lineno)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, namespace)
        actual = output.getvalue().strip()
        if not is_expected_output(actual, expected):
            errors.append(f"{ast.unparse(statement)} printed {actual!r}, expected {expected!r}")
    for comment in comments.values():
        if re.search(r"\d", comment):
            errors.append(f"the comment {comment!r} contains a number but does not follow a top-level print call")
    return errors


def compute_anchor(heading):
    """Return the anchor that GitHub and MyST generate for `heading`."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def is_valid_link(link, page):
    """Return whether the file that `link` names exists relative to `page`, and has the link's anchor, if any."""
    relative_path, _, anchor = link.partition("#")
    target = page.parent / relative_path if relative_path else page
    if not target.exists():
        return False
    if not anchor:
        return True
    headings = HEADING_PATTERN.findall(read_prose(target))
    return anchor in [compute_anchor(heading) for heading in headings]


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Run the test in an empty working directory, and close its figures afterwards."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page", select_pages_with_code("python"), ids=get_relative_path)
def test_python_examples_print_stated_values(page):
    errors = run_example("\n".join(read_code_blocks(page, "python")))
    assert not errors, "\n".join(errors)


@pytest.mark.parametrize("page", select_pages_with_code("toml"), ids=get_relative_path)
def test_toml_examples_run_without_failures(page, example_directory):
    study_path = example_directory / "study.toml"
    for study in read_code_blocks(page, "toml"):
        study_path.write_text(study, encoding="utf-8")
        assert not gb.compare(study_path).summary.failures.any()


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("print(0.02969)  # 0.0297", id="rounded_decimal"),
        pytest.param("print(0.000012345)  # 1.23e-5", id="scientific_notation"),
        pytest.param("print('[ 0.314 -2.   ]')  # [0.31 -2.0]", id="padded_array"),
        pytest.param("print(\n    True\n)  # True", id="multiline_call"),
        pytest.param("risk = 0.5  # the error rate", id="comment_without_number"),
        pytest.param("colour = '#000000'", id="number_sign_in_string"),
    ],
)
def test_run_example_accepts_correct_comment(source):
    assert run_example(source) == []


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("print(0.02969)  # 0.0296", id="wrong_last_digit"),
        pytest.param("print(0.02969)  # 0.02970", id="wrong_trailing_zero"),
        pytest.param("print(-0.5)  # 0.5", id="wrong_sign"),
        pytest.param("print(1.2e-6)  # 1.2e-5", id="wrong_exponent"),
        pytest.param("print(6.2)  # 6", id="inexact_integer"),
        pytest.param("print([1, 2])  # [1]", id="missing_element"),
        pytest.param("print(float('nan'))  # 0.5", id="nan"),
        pytest.param("print(False)  # True", id="wrong_text"),
        pytest.param("print(6)  # 6, the best width", id="value_with_prose"),
    ],
)
def test_run_example_reports_wrong_value(source):
    [error] = run_example(source)
    assert "expected" in error


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("1 / 4  # 0.25", id="bare_expression"),
        pytest.param("risk = 1 / 4  # 0.25", id="assignment"),
        pytest.param("print(1 / 4)\n# 0.25", id="separate_line"),
        pytest.param("if False:\n    print(1 / 4)  # 0.25", id="nested_print_call"),
    ],
)
def test_run_example_reports_unchecked_number(source):
    [error] = run_example(source)
    assert "does not follow a top-level print call" in error


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_code_blocks_are_not_skipped(page):
    """An indented block, or one with a language such as ``py``, would escape the tests of the examples."""
    languages = {block["language"] for block in CODE_BLOCK_PATTERN.finditer(read_markdown(page))}
    assert languages <= {"python", "toml", "sh", "text", "{eval-rst}"}
    assert "```" not in read_prose(page)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", *NOTEBOOKS], ids=get_relative_path)
def test_links_resolve(page):
    links = RELATIVE_LINK_PATTERN.findall(read_prose(page))
    assert [link for link in links if not is_valid_link(link, page)] == []


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        pytest.param("page.md#the-fit-function", True, id="file_and_anchor"),
        pytest.param("#the-fit-function", True, id="anchor_in_same_page"),
        pytest.param("missing.md", False, id="missing_file"),
        pytest.param("page.md#missing", False, id="missing_anchor"),
        pytest.param("#comment", False, id="comment_in_code_block"),
    ],
)
def test_is_valid_link_checks_file_and_anchor(link, expected, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `fit` function\n\n```python\n# comment\n```\n", encoding="utf-8")
    assert is_valid_link(link, page) is expected


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_source_paths_in_manual_exist(page):
    paths = SOURCE_PATH_PATTERN.findall(read_markdown(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_manual_paths_in_source_exist():
    broken_links = []
    for source_file in [*PACKAGE_FILES, *ROOT.glob("comparisons/**/*.py")]:
        for link in MANUAL_PATH_PATTERN.findall(source_file.read_text(encoding="utf-8")):
            if not is_valid_link(link, ROOT / "README.md"):
                broken_links.append(f"{get_relative_path(source_file)}: {link}")
    assert not broken_links, "\n".join(broken_links)


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize(
    "source_file", [path for path in PACKAGE_FILES if b">>>" in path.read_bytes()], ids=get_relative_path
)
def test_docstring_examples_pass(source_file):
    module_name = ".".join(source_file.relative_to(ROOT).with_suffix("").parts)
    namespace = {"gb": gb, "np": np, "pm": importlib.import_module("pymc")}
    result = doctest.testmod(importlib.import_module(module_name), globs=namespace)
    assert result.failed == 0
    # doctest skips objects whose __module__ is another module, so check that it found every example.
    assert result.attempted == source_file.read_text(encoding="utf-8").count(">>>")
