"""Pre-training one layer as a restricted Boltzmann machine, by one-step contrastive divergence.

The paper's batches hold five ROIs, which in numpy would cost far more in calls than in arithmetic.
"""

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernels.compilation import inline, kernel

f32 = np.float32
MOMENTUM, WEIGHT_COST = 0.9, 2e-4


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
    """Weights (inputs, width) and hidden biases (width,) for float32 `visible` (N, inputs).

    Visible units are Gaussian of unit variance, or else binary.
    """
    count, inputs = visible.shape
    # The last row holds the hidden biases and the last column the visible ones: a constant 1 feeds each.
    weights = np.pad(random.normal(0, 0.1, (inputs, width)), ((0, 1), (0, 1))).astype(f32)
    velocity, padded = np.zeros_like(weights), np.pad(visible, ((0, 0), (0, 1)), constant_values=1)
    for _ in range(epochs):
        order, dice = random.permutation(count), random.random((count, width + 1), f32)
        _epoch(padded, order, dice, weights, velocity, gaussian, min(batch, count), rate)
    return weights[:-1, :-1].copy(), weights[-1, :-1].copy()


@inline
def _squash(values: Floats) -> None:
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
    dice: Floats,
    weights: Floats,
    velocity: Floats,
    gaussian: bool,
    batch: int,
    rate: float,
) -> None:
    inputs, width = weights.shape
    # The data fills the first half of each, and its reconstruction the second.
    shown, hidden = np.empty((2 * batch, inputs), f32), np.empty((2 * batch, width), f32)
    fired, gradient = np.empty((batch, width), f32), np.empty_like(weights)
    flat_weights, flat_velocity, flat_gradient = weights.ravel(), velocity.ravel(), gradient.ravel()
    for start in range(0, len(order) - batch + 1, batch):
        for row in range(batch):
            for unit in range(inputs):
                shown[row, unit] = visible[order[start + row], unit]
        np.dot(shown[:batch], weights, hidden[:batch])
        _squash(hidden[:batch].ravel())
        for row in range(batch):
            hidden[row, -1] = 1
            for unit in range(width):
                fired[row, unit] = dice[start + row, unit] < hidden[row, unit]
        np.dot(fired, weights.T, shown[batch:])
        if not gaussian:
            _squash(shown[batch:].ravel())
        for row in range(batch, 2 * batch):
            shown[row, -1] = 1
        np.dot(shown[batch:], weights, hidden[batch:])
        _squash(hidden[batch:].ravel())
        for row in range(batch, 2 * batch):
            hidden[row, -1] = 1
            for unit in range(width):
                hidden[row, unit] = -hidden[row, unit]
        np.dot(shown.T, hidden, gradient)
        for at in range(len(flat_weights)):
            step = f32(rate / batch) * flat_gradient[at] - f32(rate * WEIGHT_COST) * flat_weights[at]
            flat_velocity[at] = f32(MOMENTUM) * flat_velocity[at] + step
            flat_weights[at] += flat_velocity[at]
