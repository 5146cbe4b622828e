"""The architecture of the package, and its public interface."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ghmm_bayes as gb
from ghmm_bayes.model.emissions import EMISSION_FAMILIES

PACKAGE_DIRECTORY = Path(gb.__file__).parent
SOURCE_PATHS = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
PUBLIC_MODULES = [gb, gb.theory, gb.plots]

# A top-level package or module may import only from earlier layers.
LAYERS = [
    {"utils"},
    {"model", "metrics"},
    {"inference"},
    {"rules"},
    {"estimation", "theory"},
    {"bayes"},
    {"plots"},
    {"study", "files"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER_INDEX = {name: index for index, layer in enumerate(LAYERS) for name in layer}


def parse_source(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def get_relative_name(path):
    """Return the dotted name of a source file below `ghmm_bayes`."""
    return ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)


def list_imported_names(path):
    """Return the dotted names that a source file imports, also inside functions."""
    names = []
    for node in ast.walk(parse_source(path)):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return names


def find_source_path(dotted_name):
    """Return the source file that defines a dotted name of the package, or None for another package."""
    top_level, *parts = dotted_name.split(".")
    if top_level != "ghmm_bayes":
        return None
    for length in range(len(parts), -1, -1):
        base = PACKAGE_DIRECTORY.joinpath(*parts[:length])
        for path in (base.with_suffix(".py"), base / "__init__.py"):
            if path in SOURCE_PATHS:
                return path
    raise AssertionError(f"{dotted_name} is not in the package")


def find_dependencies(paths):
    """Return the relative names of the modules that `paths` import, directly or indirectly."""
    visited = set()
    pending = list(paths)
    while pending:
        for name in list_imported_names(pending.pop()):
            path = find_source_path(name)
            if path and path not in visited:
                visited.add(path)
                pending.append(path)
    return {get_relative_name(path) for path in visited}


def test_imports_point_to_lower_layers():
    for path in SOURCE_PATHS:
        importer = get_relative_name(path).partition(".")[0]
        for name in list_imported_names(path):
            if name == "ghmm_bayes":  # the lazy top level gives access to every layer
                assert importer in ("study", "cli"), path
            elif name.startswith("ghmm_bayes.") and name != "ghmm_bayes.__version__":
                imported = name.split(".")[1]
                assert imported == importer or LAYER_INDEX[imported] < LAYER_INDEX[importer], f"{path} imports {name}"


def test_reporting_does_not_import_execution():
    forbidden_prefixes = ("study.execution.", "study.api", "study.results")
    # The command line does import them all, so a renamed module cannot make this test vacuous.
    cli_dependencies = find_dependencies([PACKAGE_DIRECTORY / "cli" / "compare.py"])
    for prefix in forbidden_prefixes:
        assert any(name.startswith(prefix) for name in cli_dependencies), prefix

    reporting_paths = list((PACKAGE_DIRECTORY / "study" / "reporting").glob("*.py"))
    assert reporting_paths
    assert [name for name in find_dependencies(reporting_paths) if name.startswith(forbidden_prefixes)] == []
    for path in reporting_paths:
        assert not {"ghmm_bayes", "ghmm_bayes.compare"} & set(list_imported_names(path)), path


def test_only_three_modules_depend_on_emission_family_names():
    """A new family then needs changes only in these modules. A default of "gaussian" is not a dependency."""

    def is_family_name(node):
        return isinstance(node, ast.Constant) and node.value in EMISSION_FAMILIES

    dependent_modules = set()
    for path in SOURCE_PATHS:
        for node in ast.walk(parse_source(path)):
            is_comparison = isinstance(node, ast.Compare) and any(map(is_family_name, ast.walk(node)))
            if is_comparison or (is_family_name(node) and node.value != "gaussian"):
                dependent_modules.add(get_relative_name(path))
    assert "model.emissions" in dependent_modules
    assert dependent_modules <= {"model.emissions", "estimation.noise_spec", "bayes.builtin.likelihoods"}


def test_fit_and_exact_risk_import_no_heavy_library():
    script = """
import sys
import ghmm_bayes as gb
assert "numpy" not in sys.modules
gb.fit(gb.Model(1, 0.1).simulate(100, 0)[0])
gb.exact_risk("sign", snr=1, delta=0.1)
assert not {"pymc", "sklearn", "matplotlib", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_importing_package_leaves_process_state_unchanged():
    script = """
import importlib, logging, os, pkgutil, sys, warnings
import arviz, hmmlearn.hmm, matplotlib.pyplot, nutpie, pymc, pytensor.link.numba.dispatch, scipy.signal, scipy.stats

def get_state():
    logger_level = logging.getLogger("hmmlearn").level
    return sys.stdout.errors, logger_level, list(warnings.filters), dict(matplotlib.rcParams), dict(os.environ)

state = get_state()
import ghmm_bayes
for module in pkgutil.walk_packages(ghmm_bayes.__path__, "ghmm_bayes."):
    if module.name != "ghmm_bayes.__main__":
        importlib.import_module(module.name)
        assert get_state() == state, module.name
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def list_public_objects():
    return [
        pytest.param(name, getattr(module, name), id=f"{module.__name__}.{name}")
        for module in PUBLIC_MODULES
        for name in module.__all__
    ]


@pytest.mark.parametrize(("name", "public_object"), list_public_objects())
def test_public_name_is_in_reference_and_has_docstring(name, public_object):
    reference = (Path(__file__).parents[1] / "docs/reference/api.md").read_text(encoding="utf-8")
    assert re.search(rf"`(\w+\.)*{name}[`(]", reference)
    if not callable(public_object):
        return
    docstring = public_object.__doc__
    assert docstring
    assert not docstring.startswith(f"{name}("), "this is the docstring that Python generates for a record class"
    if inspect.isfunction(public_object):
        parameter_names = re.findall(r"^\*{0,2}(\w+(?:, \*{0,2}\w+)*)(?: :.*)?$", inspect.getdoc(public_object), re.M)
        documented_names = set(re.findall(r"\w+", " ".join(parameter_names)))
        assert set(inspect.signature(public_object).parameters) <= documented_names


def test_public_signatures_can_be_inspected():
    """`inspect.signature` evaluates the annotations, as an editor's help does."""
    public_objects = [getattr(module, name) for module in PUBLIC_MODULES for name in module.__all__]
    members = [member for cls in filter(inspect.isclass, public_objects) for member in vars(cls).values()]
    signatures = [inspect.signature(function) for function in filter(inspect.isfunction, public_objects + members)]
    assert len(signatures) > 50


def test_type_stub_exports_what_it_imports():
    all_assignment = parse_source(PACKAGE_DIRECTORY / "__init__.pyi").body[-1]
    assert sorted(ast.literal_eval(all_assignment.value)) == sorted(gb.__all__)
