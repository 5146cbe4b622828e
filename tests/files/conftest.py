import pandas as pd
import pytest

from ghmm_bayes.files.recording import read_recording


@pytest.fixture
def write_csv(tmp_path):
    """Return a function that writes a dict of columns to a CSV file, and returns its path."""

    def write_columns(columns, name="trace.csv", header=True):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        pd.DataFrame(columns).to_csv(path, index=False, header=header)
        return path

    return write_columns


@pytest.fixture
def read_from_text(tmp_path):
    """Return a function that writes a string or bytes to trace.csv, and reads that file with `read_recording`."""

    def read_content(content, **options):
        path = tmp_path / "trace.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recording([path], **options)

    return read_content
