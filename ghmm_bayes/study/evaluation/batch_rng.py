"""Simulation of many replicates in one compiled call, bit-identical to `Model.simulate` with NumPy's SFC64 generator.

Creating a NumPy generator and passing it to numba costs as much as thousands of draws, and each draw then goes through
a function pointer. This module therefore implements SFC64 on a plain record, and overloads the two primitives through
which numba's distributions draw, so that they accept that record in place of a bit generator.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numba.np.random import distributions, generator_core
from numpy.typing import NDArray

from ghmm_bayes.model import Chain
from ghmm_bayes.model.simulation import draw_states
from ghmm_bayes.utils.jit import inline_kernel, kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray

_SFC64_DTYPE = np.dtype([(name, np.uint64) for name in ("a", "b", "c", "counter")])
_SFC64_WARM_UP_STEPS = 12  # NumPy discards this many outputs after seeding
_MIN_EXPONENTIAL_DRAWS = 256
# The widths of the ziggurat's 256 layers, followed by their negatives, so that one lookup also applies the sign bit.
_SIGNED_LAYER_WIDTHS = np.concatenate([distributions.wi_double, -distributions.wi_double])


def simulate_projections(
    seeds: NDArray[np.uint64], theta_norm: float, chain: Chain, n: int
) -> tuple[FloatArray, IntArray]:
    """Simulate the projections ⟨Xᵢ, θ⟩ = ‖θ‖·(‖θ‖·ηᵢ + zᵢ), with standard normal zᵢ, for several replicates.

    Parameters
    ----------
    seeds : (replicate_count, 3) array of uint64
        The SFC64 seed of each replicate.
    theta_norm : float
        ‖θ‖.
    chain : Chain
        The transition and initial probabilities of the states.
    n : int
        Number of observations in each replicate.

    Returns
    -------
    projections : (replicate_count, n) array
    states : (replicate_count, n) array of −1 and +1
    """
    replicate_count = len(seeds)
    projections = np.empty((replicate_count, n))
    states = np.empty((replicate_count, n), np.int64)
    initial_counters = np.ones(replicate_count, np.uint64)
    generators = np.column_stack([seeds, initial_counters]).view(_SFC64_DTYPE).ravel()
    _fill_replicates(generators, theta_norm, chain, projections, states)
    return projections, states


@kernel
def _fill_replicates(
    generators: Any, theta_norm: float, chain: Chain, projections: FloatArray, states: IntArray
) -> None:
    trace_offsets = np.array([0, projections.shape[1]])
    for replicate_index in range(len(generators)):
        generator = generators[replicate_index]
        values = projections[replicate_index]
        eta = states[replicate_index]
        for _ in range(_SFC64_WARM_UP_STEPS):
            _draw_uint64(generator)
        _fill_standard_normals(generator, values)

        # Each dwell consumes one exponential variate. Their number is not known in advance, so it is doubled on demand.
        exponentials = np.empty(0)
        while not draw_states(exponentials, chain, trace_offsets, eta):
            draw_count = len(exponentials) + _MIN_EXPONENTIAL_DRAWS
            new_draws = [distributions.random_standard_exponential(generator) for _ in range(draw_count)]
            exponentials = np.concatenate((exponentials, np.array(new_draws)))

        for i in range(len(values)):
            values[i] = (values[i] + theta_norm * eta[i]) * theta_norm


@kernel
def _fill_standard_normals(generator: Any, values: FloatArray) -> None:
    """Fill `values` by NumPy's ziggurat algorithm.

    It accepts 99% of first attempts. That case is inlined here, with the generator's state in registers and no branch
    on the sign. Otherwise numba's implementation repeats the draw from the unadvanced state.
    """
    state = _load_state(generator)
    for i in range(len(values)):
        bits, next_state = _step_sfc64(state)
        # Bits 0 to 7 select the layer, bit 8 the sign, and bits 9 to 60 the position within the layer.
        layer = bits & np.uint64(255)
        mantissa = (bits >> np.uint64(9)) & np.uint64(2**52 - 1)
        if mantissa < distributions.ki_double[layer]:
            values[i] = np.int64(mantissa) * _SIGNED_LAYER_WIDTHS[bits & np.uint64(511)]
            state = next_state
        else:
            _store_state(generator, state)
            values[i] = distributions.random_standard_normal(generator)
            state = _load_state(generator)
    _store_state(generator, state)


@inline_kernel
def _step_sfc64(state: Any) -> Any:
    """Return the output of SFC64 for the tuple `state`, and the next state."""
    a, b, c, counter = state
    output = a + b + counter
    rotated_c = (c << np.uint64(24)) | (c >> np.uint64(40))
    next_state = (b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), rotated_c + output, counter + np.uint64(1))
    return output, next_state


@inline_kernel
def _load_state(generator: Any) -> Any:
    return generator.a, generator.b, generator.c, generator.counter


@inline_kernel
def _store_state(generator: Any, state: Any) -> None:
    generator.a, generator.b, generator.c, generator.counter = state


@inline_kernel
def _draw_uint64(generator: Any) -> Any:
    output, next_state = _step_sfc64(_load_state(generator))
    _store_state(generator, next_state)
    return output


# numba requires an overload and its implementation to have the same signature, so these two have no annotations.
@overload(generator_core.next_uint64)
def _overload_next_uint64(bitgen):  # type: ignore[no-untyped-def]
    if not isinstance(bitgen, types.Record):
        return None
    return lambda bitgen: _draw_uint64(bitgen)


@overload(generator_core.next_double)
def _overload_next_double(bitgen):  # type: ignore[no-untyped-def]
    if not isinstance(bitgen, types.Record):
        return None
    return lambda bitgen: (_draw_uint64(bitgen) >> np.uint64(11)) * 2.0**-53  # the top 53 bits, scaled to [0, 1)
