import json
from pathlib import Path

import pyarrow.parquet as pq

from ghmm_bayes.study.storage.metadata import StudyMetadata
from ghmm_bayes.study.storage.parquet import read_result_file

RELEASED_DIRECTORY = Path(__file__).parents[2] / "released"


def read_stored_json(path):
    return json.loads(pq.read_schema(path).metadata[b"ghmm_bayes"])


def test_format_2_metadata_round_trips_exactly():
    stored = read_stored_json(RELEASED_DIRECTORY / "format_2" / "study" / "replicates.parquet")

    assert StudyMetadata.from_json(stored).to_json() == stored


def test_format_1_metadata_keeps_every_stored_value_after_migration():
    path = RELEASED_DIRECTORY / "format_1" / "study" / "replicates.parquet"
    stored = read_stored_json(path)

    migrated = read_result_file(path).metadata.to_json()

    for key in stored.keys() - {"format", "methods"}:
        assert migrated[key] == stored[key]
    for stored_method, migrated_method in zip(stored["methods"], migrated["methods"], strict=True):
        assert stored_method.items() <= migrated_method.items()
    assert migrated["score"] == "counted"
    assert not migrated["references_know_noise"]


def test_format_1_metadata_as_saved_by_release_0_2_0_is_readable():
    # That release saved a loaded format 1 study as format 2, without these keys.
    stored = read_stored_json(RELEASED_DIRECTORY / "format_2" / "study" / "replicates.parquet")
    del stored["references_know_noise"]
    for method in stored["methods"]:
        del method["fingerprint"]

    metadata = StudyMetadata.from_json(stored)

    assert not metadata.references_know_noise
    assert {method.fingerprint for method in metadata.methods} == {None}
