import sys

import pytest

from ghmm_bayes.utils import validation


@pytest.fixture
def record_validation_calls(monkeypatch):
    """Return a function that starts to record the calls of a function of `utils.validation`, given its name.

    That function returns a list, to which the first argument of each later call is appended.
    """

    def record_calls(function_name):
        original = getattr(validation, function_name)
        first_arguments = []

        def record_and_call(array, *args, **kwargs):
            first_arguments.append(array)
            return original(array, *args, **kwargs)

        # Each module that has imported the function holds its own reference to it.
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("ghmm_bayes.") and vars(module).get(function_name) is original:
                monkeypatch.setattr(module, function_name, record_and_call)
        return first_arguments

    return record_calls
