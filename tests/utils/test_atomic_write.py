import pandas as pd
import pytest

from ghmm_bayes.utils.atomic_write import replace_atomically, write_csv


def test_replace_atomically_keeps_old_file_after_failure(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(RuntimeError), replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_write_csv_escapes_formulas_and_accepts_non_text_cells(tmp_path):
    table = pd.DataFrame({"name": ["=1+1", " @x", "text"], "gate": pd.Series([True, False, None], dtype=object)})
    write_csv(tmp_path / "table.csv", table)
    written = pd.read_csv(tmp_path / "table.csv")
    assert written.name.tolist() == ["'=1+1", "' @x", "text"]
    assert written.gate[:2].tolist() == [True, False]
