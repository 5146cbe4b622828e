import pytest


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    """Run each test in an empty directory, because the commands write their output relative to it."""
    monkeypatch.chdir(tmp_path)
