"""Training the 50-100-50-6 deep belief network of Azizi et al. 2016, and exporting it to ONNX.

Each layer is first trained as a restricted Boltzmann machine, by one-step contrastive divergence (Hinton,
2002). Back-propagation then tunes the whole network.

The Boltzmann machine is a compiled kernel, and not scikit-learn's, which has neither Gaussian visible units
nor momentum. The paper's batches hold five ROIs, which in numpy would cost far more in calls than in
arithmetic.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernels.compilation import inline, kernel
from sonograde.models.rf.network import Network
from sonograde.models.rf.spectra_kernel import BINS

WIDTHS = (BINS, 100, 50, 6)
"""The number of units in the input and in each hidden layer, as in the paper."""
INPUT, OUTPUT = "scaled_spectra", "latent"

# onnxruntime refuses the newest versions that onnx would choose.
_OPSET, _IR_VERSION = 17, 8

Batch = tuple[Floats, Floats]
"""A batch holds inputs (N, 50) and the wanted probabilities (N, classes), both float32."""


class BeliefNetwork:
    """The network while it learns: three logistic layers under a softmax head for `classes`."""

    def __init__(self, classes: int, random: np.random.Generator) -> None:
        self._random = random
        self._sizes = list(pairwise((*WIDTHS, classes - 1)))
        count = sum((inputs + 1) * width for inputs, width in self._sizes)
        self._parameters = random.normal(0, 0.1, count).astype(np.float32)
        self._gradient = np.empty_like(self._parameters)
        self._layers, self._slopes = self._split(self._parameters), self._split(self._gradient)

    def pretrain(self, inputs: Floats, *, epochs: int, batch: int, rate: float) -> None:
        """Train each hidden layer in turn, without labels, on (N, 50) float32 inputs."""
        for depth, (weights, biases) in enumerate(self._layers[:-1]):
            weights[:], biases[:] = pretrain_layer(
                inputs,
                len(biases),
                gaussian=depth == 0,
                epochs=epochs,
                batch=batch,
                rate=rate,
                random=self._random,
            )
            inputs = _logistic(inputs @ weights + biases)

    def descend(self, batches: Iterable[Batch], rate: float) -> None:
        """Tune the network by gradient descent with momentum and weight cost, as the paper does."""
        velocity = np.zeros_like(self._parameters)
        for batch in batches:
            velocity *= MOMENTUM
            velocity -= rate * (self.gradient(*batch) + WEIGHT_COST * self._parameters)
            self._parameters += velocity

    def adapt(self, batches: Iterable[Batch], rates: Floats, decay: float) -> None:
        """Tune the network by AdamW (Loshchilov and Hutter, 2019), one batch for each of `rates`."""
        mean, square = np.zeros_like(self._parameters), np.zeros_like(self._parameters)
        for step, (rate, batch) in enumerate(zip(rates.tolist(), batches, strict=True), 1):
            gradient = self.gradient(*batch)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            size = rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            self._parameters *= 1 - rate * decay
            self._parameters -= size * mean / (np.sqrt(square) + 1e-8)

    def probabilities(self, inputs: Floats) -> Floats:
        """Return the head's (N, classes) probabilities for (N, 50) float32 inputs."""
        return self._forward(inputs)[-1]

    def gradient(self, inputs: Floats, wanted: Floats) -> Floats:
        """Return the mean cross-entropy's gradient over all parameters. The next call overwrites it."""
        *activities, given = self._forward(inputs)
        error = (given - wanted)[:, 1:] / len(inputs)
        for depth in reversed(range(len(self._layers))):
            below, (weight_slopes, bias_slopes) = activities[depth], self._slopes[depth]
            np.matmul(below.T, error, out=weight_slopes)
            error.sum(axis=0, out=bias_slopes)
            if depth:
                error = error @ self._layers[depth][0].T * (below - below * below)
        return self._gradient

    def export(self) -> Network:
        """Return the network as ONNX without its head, so that it gives the six latent features."""
        from onnx import TensorProto, helper, numpy_helper  # slow to import

        tensors: list[TensorProto] = []
        nodes, below = [], INPUT
        for depth, (weights, biases) in enumerate(self._layers[:-1], 1):
            names = [f"weights{depth}", f"biases{depth}"]
            above = OUTPUT if len(biases) == WIDTHS[-1] else f"hidden{depth}"
            tensors += map(numpy_helper.from_array, (weights, biases), names)
            nodes.append(helper.make_node("Gemm", [below, *names], [f"sums{depth}"]))
            nodes.append(helper.make_node("Sigmoid", [f"sums{depth}"], [above]))
            below = above
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rois", width])]
            for name, width in ((INPUT, WIDTHS[0]), (OUTPUT, WIDTHS[-1]))
        )
        graph = helper.make_graph(nodes, "deep_belief_network", inputs, outputs, tensors)
        opsets = [helper.make_opsetid("", _OPSET)]
        return Network(
            helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()
        )

    def _forward(self, inputs: Floats) -> list[Floats]:
        activities = [inputs]
        for weights, biases in self._layers[:-1]:
            activities.append(_logistic(activities[-1] @ weights + biases))
        weights, biases = self._layers[-1]
        odds = np.ones((len(inputs), len(biases) + 1), np.float32)
        np.exp(np.minimum(activities[-1] @ weights + biases, 60), out=odds[:, 1:])
        return [*activities, odds / odds.sum(axis=1, keepdims=True)]

    def _split(self, flat: Floats) -> list[tuple[Floats, Floats]]:
        """Return each layer's weights and biases as views, so that a step updates one array."""
        ends = np.cumsum([(inputs + 1) * width for inputs, width in self._sizes])
        blocks = zip(np.split(flat, ends[:-1]), self._sizes, strict=True)
        return [(block[:-width].reshape(inputs, width), block[-width:]) for block, (inputs, width) in blocks]


def _logistic(sums: Floats) -> Floats:
    """Apply the logistic function in place, which is a little faster than scipy's `expit`."""
    sums *= 0.5
    np.tanh(sums, out=sums)
    sums *= 0.5
    sums += 0.5
    return sums


f32 = np.float32
MOMENTUM, WEIGHT_COST = 0.9, 2e-4
"""The momentum and the L2 weight cost of the paper's gradient steps."""


def pretrain_layer(
    visible: Floats,
    width: int,
    *,
    gaussian: bool,
    epochs: int,
    batch: int,
    rate: float,
    random: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Train a Boltzmann machine on float32 `visible` (N, inputs), and return its weights (inputs, width)
    and hidden biases (width,).

    Visible units are Gaussian of unit variance, or else binary.
    """
    count, inputs = visible.shape
    # The last row holds the hidden biases and the last column the visible ones: a constant 1 feeds each.
    weights = np.pad(random.normal(0, 0.1, (inputs, width)), ((0, 1), (0, 1))).astype(f32)
    velocity, padded = np.zeros_like(weights), np.pad(visible, ((0, 0), (0, 1)), constant_values=1)
    for _ in range(epochs):
        order, uniform = random.permutation(count), random.random((count, width + 1), f32)
        _epoch(padded, order, uniform, weights, velocity, gaussian, min(batch, count), rate)
    return weights[:-1, :-1].copy(), weights[-1, :-1].copy()


@inline
def _logistic_in_place(values: Floats) -> None:
    """The logistic function, to 1e-5, with exp(x) as exp(x / 32) squared five times so that it vectorises."""
    for at in range(len(values)):
        x = max(min(values[at], f32(16)), f32(-16)) * f32(-1 / 32)
        power = f32(1) + x * (f32(1) + x * (f32(1 / 2) + x * (f32(1 / 6) + x * f32(1 / 24))))
        power *= power
        power *= power
        power *= power
        power *= power
        values[at] = f32(1) / (f32(1) + power * power)


@kernel
def _epoch(
    visible: Floats,
    order: Ints,
    uniform: Floats,
    weights: Floats,
    velocity: Floats,
    gaussian: bool,
    batch: int,
    rate: float,
) -> None:
    """Run one epoch of contrastive divergence in place. `uniform` holds the random numbers that sample the
    hidden units."""
    inputs, width = weights.shape
    # The data fills the first half of each, and its reconstruction the second.
    data, hidden = np.empty((2 * batch, inputs), f32), np.empty((2 * batch, width), f32)
    sampled, gradient = np.empty((batch, width), f32), np.empty_like(weights)
    flat_weights, flat_velocity, flat_gradient = weights.ravel(), velocity.ravel(), gradient.ravel()
    for start in range(0, len(order) - batch + 1, batch):
        for row in range(batch):
            for unit in range(inputs):
                data[row, unit] = visible[order[start + row], unit]
        np.dot(data[:batch], weights, hidden[:batch])
        _logistic_in_place(hidden[:batch].ravel())
        for row in range(batch):
            hidden[row, -1] = 1
            for unit in range(width):
                sampled[row, unit] = uniform[start + row, unit] < hidden[row, unit]
        np.dot(sampled, weights.T, data[batch:])
        if not gaussian:
            _logistic_in_place(data[batch:].ravel())
        for row in range(batch, 2 * batch):
            data[row, -1] = 1
        np.dot(data[batch:], weights, hidden[batch:])
        _logistic_in_place(hidden[batch:].ravel())
        for row in range(batch, 2 * batch):
            hidden[row, -1] = 1
            for unit in range(width):
                hidden[row, unit] = -hidden[row, unit]
        np.dot(data.T, hidden, gradient)
        for at in range(len(flat_weights)):
            step = f32(rate / batch) * flat_gradient[at] - f32(rate * WEIGHT_COST) * flat_weights[at]
            flat_velocity[at] = f32(MOMENTUM) * flat_velocity[at] + step
            flat_weights[at] += flat_velocity[at]
