"""Training the 50-100-50-6 deep belief network of Azizi et al. 2016, and exporting it to ONNX.

Each layer is first trained as a restricted Boltzmann machine, by one-step contrastive divergence (Hinton,
2002). Back-propagation then tunes the whole network.

Both are compiled kernels. scikit-learn's Boltzmann machine has neither Gaussian visible units nor momentum,
and batches of five or ten ROIs would cost far more in numpy's calls than in arithmetic.

In the kernels, a layer's activities are a row of its units, then a constant 1, and then any zeros that
`multiply` needs to fill its least number of columns. The constant makes the biases one more row of weights.
The logistic function has no slope at 0 or 1, so back-propagation never changes a weight that leads to those.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernels.compilation import kernel
from sonograde.models.kernels.matrix import LEAST_COLUMNS, multiply
from sonograde.models.rf.network import Network
from sonograde.models.rf.spectra_kernel import BINS

WIDTHS = (BINS, 100, 50, 6)
"""The number of units in the input and in each hidden layer, as in the paper."""
INPUT, OUTPUT = "scaled_spectra", "latent"
MOMENTUM, WEIGHT_COST = 0.9, 2e-4
"""The momentum and the L2 weight cost of the paper's gradient steps."""

# onnxruntime refuses the newest versions that onnx would choose.
_OPSET, _IR_VERSION = 17, 8
_ROWS_AT_ONCE = 60
"""So many ROIs' activities fit in the processor's first cache."""

f32 = np.float32
_Matrices = tuple[Floats, ...]
"""One float32 matrix for each layer, from the lowest."""


class BeliefNetwork:
    """The network while it learns: three logistic layers under a softmax head for `classes`.

    Its methods take (N, 50) `inputs` and the (N, classes) probabilities that are `wanted`, both float32. Each
    row of `batches`, (steps, size), names the inputs of one step.
    """

    def __init__(self, classes: int, random: np.random.Generator) -> None:
        self._classes, self._random = classes, random
        # The first class has no unit in the head, since its odds are always 1.
        self._sizes = list(pairwise((*WIDTHS, classes - 1)))
        self._weights = tuple(
            _padded_weights(random.normal(0, 0.1, (inputs + 1, width))) for inputs, width in self._sizes
        )

    def pretrain(self, inputs: Floats, *, epochs: int, batch: int, rate: float) -> None:
        """Train each hidden layer in turn, without labels."""
        for depth, (weights, biases) in enumerate(self.hidden_layers()):
            weights[:], biases[:] = pretrain_layer(
                inputs,
                len(biases),
                gaussian=depth == 0,
                epochs=epochs,
                batch=batch,
                rate=rate,
                random=self._random,
            )
            inputs = inputs @ weights + biases
            _logistic_in_place(inputs.ravel())

    def descend(self, inputs: Floats, wanted: Floats, batches: Ints, rate: float) -> None:
        """Tune the network by gradient descent with momentum and weight cost, as the paper does."""
        self._check(inputs, wanted, batches)
        work, velocities = self._workspace(batches.shape[1]), self._zeros()
        _descend(self._weights, inputs, wanted, batches, work, velocities, rate)

    def adapt(self, inputs: Floats, wanted: Floats, batches: Ints, rate: float, decay: float) -> None:
        """Tune the network by AdamW (Loshchilov and Hutter, 2019), at a rate that falls evenly to 0."""
        self._check(inputs, wanted, batches)
        work, means, squares = self._workspace(batches.shape[1]), self._zeros(), self._zeros()
        _adapt(self._weights, inputs, wanted, batches, work, means, squares, rate, decay)

    def probabilities(self, inputs: Floats) -> Floats:
        """Return the head's (N, classes) probabilities."""
        batches = np.arange(0, len(inputs), _ROWS_AT_ONCE)[:, None] + np.arange(_ROWS_AT_ONCE)
        batches, given = batches.clip(max=len(inputs) - 1), np.empty((len(inputs), self._classes), f32)
        self._check(inputs, given, batches)
        _classify(self._weights, inputs, batches, self._activities(_ROWS_AT_ONCE), given)
        return given

    def hidden_layers(self) -> list[tuple[Floats, Floats]]:
        """Return views of each hidden layer's weights (inputs, width) and biases (width,)."""
        return [
            (weights[:inputs, :width], weights[inputs, :width])
            for weights, (inputs, width) in zip(self._weights, self._sizes[:-1], strict=False)
        ]

    def export(self) -> Network:
        """Return the network as ONNX without its head, so that it gives the six latent features."""
        from onnx import TensorProto, helper, numpy_helper  # slow to import

        tensors: list[TensorProto] = []
        nodes, below = [], INPUT
        for depth, (weights, biases) in enumerate(self.hidden_layers(), 1):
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

    def _check(self, inputs: Floats, wanted: Floats, batches: Ints) -> None:
        """Raise ValueError unless the arrays fit each other, since kernels check no bounds."""
        shapes_fit = (inputs.shape, wanted.shape) == ((len(inputs), BINS), (len(inputs), self._classes))
        if not shapes_fit or ((batches < 0) | (batches >= len(inputs))).any():
            raise ValueError(f"inputs {inputs.shape}, probabilities {wanted.shape} and batches do not fit")

    def _zeros(self) -> _Matrices:
        return tuple(np.zeros_like(weights) for weights in self._weights)

    def _activities(self, size: int) -> _Matrices:
        """Return room for a batch's activities in the input, in each hidden layer and in the head."""
        widths = (*WIDTHS, self._classes - 1)
        return tuple(np.zeros((size, _padded_width(width)), f32) for width in widths)

    def _workspace(self, size: int) -> "_Workspace":
        transposed = tuple(weights.T.copy() for weights in self._weights)
        return _Workspace(self._activities(size), self._activities(size), transposed, self._zeros())


class _Workspace(NamedTuple):
    """What one step of back-propagation writes."""

    activities: _Matrices
    errors: _Matrices
    """The loss's slope by each unit's weighted sum, in the shapes of `activities`."""
    transposed: _Matrices
    """The weights, transposed."""
    slopes: _Matrices
    """The loss's slope by each weight."""


def _padded_width(width: int) -> int:
    return max(width + 1, LEAST_COLUMNS)


def _padded_weights(weights: Floats) -> Floats:
    """Return the (inputs + 1, width) weights and biases of a layer as the kernels take them."""
    rows, columns = weights.shape
    padded = np.zeros((_padded_width(rows - 1), _padded_width(columns)), f32)
    padded[:rows, :columns] = weights
    return padded


@kernel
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
def _append_constant(activities: Floats, width: int) -> None:
    """Put the constant 1, and then zeros, after each row's `width` units."""
    for unit in range(width, activities.shape[1]):
        for row in range(len(activities)):
            activities[row, unit] = unit == width


@kernel
def _take_batch(inputs: Floats, batch: Ints, activities: Floats) -> None:
    for row in range(len(batch)):
        taken, out = inputs[batch[row]], activities[row]
        for unit in range(len(taken)):
            out[unit] = taken[unit]
    _append_constant(activities, inputs.shape[1])


@kernel
def _activate(below: Floats, weights: Floats, activities: Floats, width: int) -> None:
    """Compute a logistic layer's activities from those below it."""
    multiply(below, weights, activities)
    _logistic_in_place(activities.ravel())
    _append_constant(activities, width)


@kernel
def _step_with_momentum(weights: Floats, slopes: Floats, velocities: Floats, rate: float) -> None:
    """Take one of the paper's gradient steps. The arrays are flat."""
    for at in range(len(weights)):
        slope = slopes[at] + f32(WEIGHT_COST) * weights[at]
        velocity = f32(MOMENTUM) * velocities[at] - f32(rate) * slope
        velocities[at] = velocity
        weights[at] += velocity


# Back-propagation


@kernel
def _forward(weights: _Matrices, inputs: Floats, batch: Ints, activities: _Matrices, classes: int) -> None:
    """Fill `activities` for one batch. The head's are the classes' probabilities, with the first last."""
    _take_batch(inputs, batch, activities[0])
    for depth in range(1, len(WIDTHS)):
        _activate(activities[depth - 1], weights[depth - 1], activities[depth], WIDTHS[depth])
    head = activities[-1]
    multiply(activities[-2], weights[-1], head)
    for row in range(len(batch)):
        total = f32(1)
        for unit in range(classes - 1):
            head[row, unit] = np.exp(min(head[row, unit], f32(60)))
            total += head[row, unit]
        for unit in range(classes - 1):
            head[row, unit] /= total
        head[row, -1] = f32(1) / total


@kernel
def _classify(
    weights: _Matrices, inputs: Floats, batches: Ints, activities: _Matrices, probabilities: Floats
) -> None:
    classes = probabilities.shape[1]
    for step in range(len(batches)):
        _forward(weights, inputs, batches[step], activities, classes)
        for row in range(batches.shape[1]):
            for label in range(classes):
                probabilities[batches[step, row], label] = activities[-1][row, label - 1]


@kernel
def _find_slopes(weights: _Matrices, inputs: Floats, wanted: Floats, batch: Ints, work: _Workspace) -> None:
    """Fill `work.slopes` with the gradient of the batch's mean cross-entropy."""
    activities, errors, classes = work.activities, work.errors, wanted.shape[1]
    _forward(weights, inputs, batch, activities, classes)
    for row in range(len(batch)):
        for unit in range(classes - 1):
            errors[-1][row, unit] = (activities[-1][row, unit] - wanted[batch[row], unit + 1]) / len(batch)
    for depth in range(len(weights) - 1, 0, -1):
        forwards, backwards = weights[depth], work.transposed[depth]
        for unit in range(len(backwards)):
            for lower in range(len(forwards)):
                backwards[unit, lower] = forwards[lower, unit]
        multiply(errors[depth + 1], backwards, errors[depth])
        error, activity = errors[depth].ravel(), activities[depth].ravel()
        for at in range(len(error)):
            error[at] *= activity[at] * (f32(1) - activity[at])
    for depth in range(len(weights)):
        multiply(activities[depth].T, errors[depth + 1], work.slopes[depth])


@kernel
def _descend(
    weights: _Matrices,
    inputs: Floats,
    wanted: Floats,
    batches: Ints,
    work: _Workspace,
    velocities: _Matrices,
    rate: float,
) -> None:
    for step in range(len(batches)):
        _find_slopes(weights, inputs, wanted, batches[step], work)
        for depth in range(len(weights)):
            slopes = work.slopes[depth].ravel()
            _step_with_momentum(weights[depth].ravel(), slopes, velocities[depth].ravel(), rate)


@kernel
def _adapt(
    weights: _Matrices,
    inputs: Floats,
    wanted: Floats,
    batches: Ints,
    work: _Workspace,
    means: _Matrices,
    squares: _Matrices,
    first_rate: float,
    decay: float,
) -> None:
    """`means` and `squares` are Adam's running means of each slope and of its square."""
    for step in range(len(batches)):
        _find_slopes(weights, inputs, wanted, batches[step], work)
        rate = first_rate * (1 - step / len(batches))
        kept = f32(1 - rate * decay)
        size = f32(rate * np.sqrt(1 - 0.99 ** (step + 1)) / (1 - 0.9 ** (step + 1)))
        for depth in range(len(weights)):
            weight, slope = weights[depth].ravel(), work.slopes[depth].ravel()
            mean, square = means[depth].ravel(), squares[depth].ravel()
            for at in range(len(weight)):
                mean[at] += f32(0.1) * (slope[at] - mean[at])
                square[at] += f32(0.01) * (slope[at] * slope[at] - square[at])
                weight[at] = kept * weight[at] - size * mean[at] / (np.sqrt(square[at]) + f32(1e-8))


# Pre-training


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
    # The weights that lead to the hidden layer's constant are the visible units' biases.
    weights = _padded_weights(np.pad(random.normal(0, 0.1, (inputs, width)), ((0, 1), (0, 0))))
    velocities, batch = np.zeros_like(weights), min(batch, count)
    for _ in range(epochs):
        batches = random.permutation(count)[: count - count % batch].reshape(-1, batch)
        uniform = random.random((count, width + 1), f32)
        _contrastive_divergence(visible, batches, uniform, weights, velocities, gaussian, rate)
    return weights[:inputs, :width], weights[inputs, :width]


@kernel
def _contrastive_divergence(
    visible: Floats,
    batches: Ints,
    uniform: Floats,
    weights: Floats,
    velocities: Floats,
    gaussian: bool,
    rate: float,
) -> None:
    """Take a step for each batch. `uniform`, (N, width + 1), has the numbers that sample the hidden units."""
    size, inputs, width = batches.shape[1], visible.shape[1], uniform.shape[1] - 1
    rows, columns = weights.shape
    # The data fills the first half of each, and its reconstruction the second.
    data, hidden = np.zeros((2 * size, rows), f32), np.zeros((2 * size, columns), f32)
    # These two have a column for each ROI, so that the weights need not be transposed.
    sampled = np.zeros((columns, max(size, LEAST_COLUMNS)), f32)
    sums, slopes = np.zeros((rows, sampled.shape[1]), f32), np.zeros((rows, columns), f32)
    for step in range(len(batches)):
        _take_batch(visible, batches[step], data[:size])
        _activate(data[:size], weights, hidden[:size], width)
        for row in range(size):
            dice = uniform[step * size + row]
            for unit in range(len(dice)):
                sampled[unit, row] = dice[unit] < hidden[row, unit]
        multiply(weights, sampled, sums)
        reconstruction = data[size:]
        for row in range(size):
            for unit in range(rows):
                reconstruction[row, unit] = sums[unit, row]
        if not gaussian:
            _logistic_in_place(reconstruction.ravel())
        _append_constant(reconstruction, inputs)
        _activate(reconstruction, weights, hidden[size:], width)
        # The slope is the reconstruction's mean product of visible and hidden units, less the data's.
        for row in range(2 * size):
            share = f32((-1 if row < size else 1) / size)
            for unit in range(columns):
                hidden[row, unit] *= share
        multiply(data.T, hidden, slopes)
        _step_with_momentum(weights.ravel(), slopes.ravel(), velocities.ravel(), rate)
