"""The description of a study that every Parquet file carries, and its conversion to and from JSON.

The JSON keys are part of the file format and of the public `Results.design`. They appear only in `to_json` and
`from_json`, so the attribute names are free to change.
"""

from dataclasses import dataclass
from typing import Any, Self

from ghmm_bayes.study.storage.schema import FORMAT_VERSION

type JsonObject = dict[str, Any]


@dataclass(frozen=True)
class MethodMetadata:
    """The stored description of a method. Attributes without a comment are those of `Method`."""

    name: str
    builtin_name: str | None
    online: bool
    oracle: bool
    options: dict[str, Any]
    max_replicates: int | None
    sweep: dict[str, list[Any]]
    sweep_name: str
    is_implicit_reference: bool
    import_path: str | None  # "module:function", or None if the function cannot be imported by name
    fingerprint: str | None  # None in studies that were first stored in format 1
    exact_risks: dict[str, float]  # of a LinearRule or RecursiveRule, by `format_exact_risk_key`

    def to_json(self) -> JsonObject:
        """Return the stored form."""
        return {
            "name": self.name,
            "built_in": self.builtin_name,
            "online": self.online,
            "oracle": self.oracle,
            "options": self.options,
            "replicates": self.max_replicates,
            "sweep": self.sweep,
            "is_added": self.is_implicit_reference,
            "family": self.sweep_name,
            "function": self.import_path,
            "fingerprint": self.fingerprint,
            "exact_risks": self.exact_risks,
        }

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        """Invert `to_json`."""
        return cls(
            name=stored["name"],
            builtin_name=stored["built_in"],
            online=stored["online"],
            oracle=stored["oracle"],
            options=stored["options"],
            max_replicates=stored["replicates"],
            sweep=stored["sweep"],
            sweep_name=stored["family"],
            is_implicit_reference=stored["is_added"],
            import_path=stored["function"],
            fingerprint=stored.get("fingerprint"),
            exact_risks=stored["exact_risks"],
        )


@dataclass(frozen=True)
class FunctionMetadata:
    """The stored description of a metric or a data generator."""

    name: str
    fingerprint: str
    import_path: str | None  # "module:function", the name of a built-in metric, or None if it cannot be imported

    def to_json(self) -> JsonObject:
        """Return the stored form."""
        return {"name": self.name, "fingerprint": self.fingerprint, "function": self.import_path}

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        """Invert `to_json`."""
        return cls(name=stored["name"], fingerprint=stored["fingerprint"], import_path=stored["function"])


@dataclass(frozen=True)
class StudyMetadata:
    """The stored description of a study. Attributes without a comment are those of `Design`."""

    title: str
    setting_names: list[str]  # the columns that identify a cell
    grid: dict[str, list[Any]]
    cell_specs: list[dict[str, list[Any]]] | None
    methods: list[MethodMetadata]
    metrics: list[FunctionMetadata]
    generator: FunctionMetadata | None
    max_replicates: int
    seed: int
    timeout: float | None
    precision: float | None
    score: str
    versions: dict[str, str]  # of Python and the libraries, and a digest of this package's source
    imports: dict[str, dict[str, str]]  # for each user function's fingerprint, the directory of each module it imports
    references_know_noise: bool = True  # False in format 1, whose reference methods assumed white Gaussian noise
    joined_studies: tuple[StudyMetadata, ...] = ()  # set by `join_results`
    format_version: int = FORMAT_VERSION

    @property
    def methods_by_name(self) -> dict[str, MethodMetadata]:
        """The methods, keyed by name."""
        return {method.name: method for method in self.methods}

    @property
    def metric_names(self) -> list[str]:
        """The names of the metrics, which are also their columns."""
        return [metric.name for metric in self.metrics]

    @property
    def component_studies(self) -> tuple[StudyMetadata, ...]:
        """The studies that were joined into this one, or this study itself if it is not a join."""
        return self.joined_studies or (self,)

    def to_json(self) -> JsonObject:
        """Return the stored form."""
        stored = {
            "format": self.format_version,
            "versions": self.versions,
            "references_know_noise": self.references_know_noise,
            "settings": self.setting_names,
            "title": self.title,
            "replicates": self.max_replicates,
            "seed": self.seed,
            "timeout": self.timeout,
            "precision": self.precision,
            "score": self.score,
            "grid": self.grid,
            "cells": self.cell_specs,
            "methods": [method.to_json() for method in self.methods],
            "metrics": [metric.to_json() for metric in self.metrics],
            "generator": self.generator.to_json() if self.generator else None,
            "imports": self.imports,
        }
        if self.joined_studies:
            stored["joined"] = [study.to_json() for study in self.joined_studies]
        return stored

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        """Invert `to_json`. Metadata of format 1 must be migrated first."""
        return cls(
            title=stored["title"],
            setting_names=stored["settings"],
            grid=stored["grid"],
            cell_specs=stored["cells"],
            methods=[MethodMetadata.from_json(method) for method in stored["methods"]],
            metrics=[FunctionMetadata.from_json(metric) for metric in stored["metrics"]],
            generator=FunctionMetadata.from_json(stored["generator"]) if stored["generator"] else None,
            max_replicates=stored["replicates"],
            seed=stored["seed"],
            timeout=stored["timeout"],
            precision=stored["precision"],
            score=stored["score"],
            versions=stored["versions"],
            imports=stored["imports"],
            references_know_noise=stored.get("references_know_noise", False),
            joined_studies=tuple(cls.from_json(study) for study in stored.get("joined", [])),
            format_version=stored["format"],
        )


def format_exact_risk_key(snr: float, delta: float) -> str:
    """Return the key of `MethodMetadata.exact_risks` for a cell with this `snr` and `delta`."""
    return f"{float(snr)} {float(delta)}"
