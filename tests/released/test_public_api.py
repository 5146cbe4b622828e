"""Every name that the reference of release 0.2.0 shows still exists, with the same parameters.

Each line of public_api.txt is a name below `ghmm_bayes`, followed by its parameters if it is callable.
"""

import inspect
from pathlib import Path

import pytest

import ghmm_bayes as gb

ENTRIES = Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.partition("(")[0])
def test_released_name_keeps_its_parameters(entry):
    dotted_name, _, parameter_list = entry.removesuffix(")").partition("(")
    *parent_names, name = dotted_name.split(".")
    parent = gb
    for parent_name in parent_names:
        parent = getattr(parent, parent_name)
    assert hasattr(parent, name) or name in getattr(parent, "__dataclass_fields__", {})
    if parameter_list:
        released_parameters = parameter_list.split(", ")
        parameters = list(inspect.signature(getattr(parent, name)).parameters)
        assert [parameter for parameter in parameters if parameter in released_parameters] == released_parameters
