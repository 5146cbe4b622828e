"""PyTensor Ops: the log-likelihood with the states marginalized out, and the random variable of `TwoStateHMM`.

Each Op is registered with PyTensor's numba back end, which would otherwise call it in object mode. PyTensor's cache
does not track the source of the kernels that an Op calls, so the cache keys contain the digest of this package.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable
from numpy.typing import NDArray
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable

from ghmm_bayes.inference.linear.sufficient_statistics import compute_chain_gradient, run_e_step
from ghmm_bayes.inference.marginal_likelihood import (
    clip_flip_probability,
    compute_marginal_likelihood,
    convert_lengths_to_offsets,
    draw_prior_path,
)
from ghmm_bayes.utils.jit import LOADED_SOURCE_DIGEST, kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray

_BATCH_DIMENSION_ERROR = "TwoStateHMM has no batch dimensions; stack the traces and pass lengths="


class _LogLikelihoodOp(Op):
    """An Op whose outputs are a log-likelihood and its gradients in the first `differentiable_input_count` inputs.

    `kernel` computes all outputs in one pass. The last input is the (trace_count,) vector of trace lengths.
    """

    __props__ = ()
    kernel: Any
    differentiable_input_count: int

    def make_node(self, *arguments: Any) -> Apply:
        *real_arguments, lengths = arguments
        real_inputs = [pt.cast(argument, "float64") for argument in real_arguments]
        differentiable_inputs = real_inputs[: self.differentiable_input_count]
        gradients = [pt.tensor(dtype="float64", shape=variable.type.shape) for variable in differentiable_inputs]
        return Apply(self, [*real_inputs, pt.cast(lengths, "int64")], [pt.dscalar(), *gradients])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[list[Any]]) -> None:
        for output, value in zip(outputs, type(self).kernel(*inputs), strict=True):
            output[0] = np.asarray(value)

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        real_inputs = inputs[:-1]
        input_cotangents = [grad_not_implemented(self, index, variable) for index, variable in enumerate(real_inputs)]
        # A cotangent of one of the gradient outputs asks for a second derivative, which is not implemented.
        is_first_derivative = all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:])
        if is_first_derivative:
            for index, gradient in enumerate(outputs[1:]):
                input_cotangents[index] = cotangents[0] * gradient
        return [*input_cotangents, DisconnectedType()()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        lengths = node.inputs[-1]
        return [[variable is not lengths] * len(node.outputs) for variable in node.inputs]


class MarginalLikelihood(_LogLikelihoodOp):
    """log p(X) for arbitrary emission densities.

    The inputs are (log_emissions, flip_proba, start_proba, lengths), as for `compute_marginal_likelihood`.
    """

    kernel = compute_marginal_likelihood
    differentiable_input_count = 3


@register_funcify_and_cache_key(MarginalLikelihood)
def _compile_marginal_likelihood(op: Op, node: Apply, **options: Any) -> tuple[Callable[..., Any], str]:
    @numba.njit
    def compute_outputs(
        log_emissions: FloatArray, flip_proba: FloatArray, start_proba: FloatArray, lengths: IntArray
    ) -> tuple[FloatArray, ...]:
        log_likelihood, emission_gradient, flip_gradient, start_gradient = compute_marginal_likelihood(
            log_emissions, flip_proba, start_proba, lengths
        )
        return np.asarray(log_likelihood), emission_gradient, flip_gradient, start_gradient

    return compute_outputs, LOADED_SOURCE_DIGEST


@kernel
def _compute_linear_log_evidence(
    weights: FloatArray, center: FloatArray, chain: FloatArray, values: FloatArray, lengths: IntArray
) -> tuple[float, FloatArray, FloatArray, FloatArray]:
    """Return the value and the three gradients of `LinearLogEvidence`.

    By Fisher's identity, they are the gradients of Σ ηᵢλᵢ/2 + log P(η), in expectation given X.
    """
    clipped_chain = (clip_flip_probability(chain[0]), clip_flip_probability(chain[1]), chain[2])
    statistics = run_e_step(values, convert_lengths_to_offsets(lengths), center, weights, clipped_chain, center)
    weight_gradient = np.empty(len(weights))
    center_gradient = np.empty(len(weights))
    for j in range(len(weights)):
        weight_gradient[j] = statistics.state_weighted_sum[j] / 2
        center_gradient[j] = -weights[j] * statistics.state_sum / 2
    chain_gradient = np.array(compute_chain_gradient(statistics.transition_counts, clipped_chain))
    return statistics.log_evidence, weight_gradient, center_gradient, chain_gradient


class LinearLogEvidence(_LogLikelihoodOp):
    """log E[exp(Σ ηᵢλᵢ/2)] under the Markov chain, for the log-likelihood ratios λᵢ = (valuesᵢ − center)·weights.

    If `Model.is_linear`, it is the part of the log-likelihood that involves the states. It is several times faster than
    `MarginalLikelihood`, as it forms no densities. The inputs are the (m,) `weights` and `center`, the vector
    [up, down, start], the (n, m) `values` with NaN for a missing observation, and the trace lengths.
    """

    kernel = _compute_linear_log_evidence
    differentiable_input_count = 3


@register_funcify_and_cache_key(LinearLogEvidence)
def _compile_linear_log_evidence(op: Op, node: Apply, **options: Any) -> tuple[Callable[..., Any], str]:
    @numba.njit
    def compute_linear_outputs(
        weights: FloatArray, center: FloatArray, chain: FloatArray, values: FloatArray, lengths: IntArray
    ) -> tuple[FloatArray, ...]:
        log_evidence, weight_gradient, center_gradient, chain_gradient = _compute_linear_log_evidence(
            weights, center, chain, values, lengths
        )
        return np.asarray(log_evidence), weight_gradient, center_gradient, chain_gradient

    return compute_linear_outputs, LOADED_SOURCE_DIGEST


@register_jitable  # callable from Python and from numba
def _draw_observations(
    rng: np.random.Generator,
    negative_emissions: NDArray[Any],
    positive_emissions: NDArray[Any],
    flip_proba: FloatArray,
    start_proba: FloatArray,
    lengths: IntArray,
) -> FloatArray:
    """Draw a state path, and take each observation from the emissions of its state."""
    n = len(negative_emissions)
    trace_offsets = convert_lengths_to_offsets(lengths)
    if trace_offsets[-1] != n:
        raise ValueError("lengths do not sum to the number of observations of the TwoStateHMM variable")
    path = draw_prior_path(flip_proba, start_proba, trace_offsets, rng.random(n))
    values = _select_emissions(path, negative_emissions.ravel(), positive_emissions.ravel())
    return values.reshape(negative_emissions.shape)


@kernel
def _select_emissions(path: IntArray, negative_emissions: NDArray[Any], positive_emissions: NDArray[Any]) -> FloatArray:
    """Select by the (n,) `path` from two flattened (n, d) arrays. numba compiles this loop faster than `np.where`."""
    values = np.empty(len(negative_emissions))
    d = len(values) // len(path)
    for i in range(len(path)):
        for j in range(i * d, (i + 1) * d):
            values[j] = positive_emissions[j] if path[i] > 0 else negative_emissions[j]
    return values


class TwoStateRV(RandomVariable):
    """The (n, d) observations of a two-state HMM.

    The parameters are a draw of all observations from each state's distribution, first −1 and then +1, followed by
    `flip_proba`, `start_proba` and `lengths` as for `compute_marginal_likelihood`.
    """

    name = "two_state_hmm"
    signature = "(n,d),(n,d),(k,m),(s),(t)->(n,d)"
    dtype = "float64"
    _print_name = ("TwoStateHMM", r"\operatorname{TwoStateHMM}")

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> FloatArray:
        *parameters, size = arguments
        if size is not None and len(size):
            raise ValueError(_BATCH_DIMENSION_ERROR)
        return _draw_observations(rng, *parameters)


class SingleChannelTwoStateRV(TwoStateRV):
    """A `TwoStateRV` of shape (n,)."""

    signature = "(n),(n),(k,m),(s),(t)->(n)"


@numba_core_rv_funcify.register(TwoStateRV)
def _compile_random_variable(op: TwoStateRV, node: Apply) -> tuple[Callable[..., Any], int]:
    if op.batch_ndim(node):
        raise ValueError(_BATCH_DIMENSION_ERROR)
    return numba.njit(_draw_observations), int(LOADED_SOURCE_DIGEST, 16)  # this registry takes an integer cache key
