"""The ROI classifier: the spectra of N ROIs in, the probabilities of four tissue classes out.

    spectra (N, 50) ─ Scaling ─ Network ─ Mixture ─ posteriors (N, 4)
                         └─ distance from the training spectra ─┘

The network and the mixture are those of Azizi et al. 2016, section 2.3. The scaling and the familiarity test
are ours. Familiarity is judged before the network, which saturates and would map a far outlier into an
ordinary class. So any ONNX graph can take the place of the deep belief network: wrap it in `Network`, and
give it to `recipes.fit_mixture`.
"""

import os
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime reports to its maker from the moment of import

import numpy as np
import onnxruntime

from sonograde.models.arrays import Bools, Floats
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.spectra_kernel import BINS

_RANGE = np.float32(np.log(1e10))
"""Bins more than 100 dB under an ROI's peak hold only rounding error, and are raised to that level."""


def spectral_shapes(spectra: Floats, blur: Floats, floor: float) -> Floats:
    """(N, 50) magnitudes to (N, 50) float32. A row is NaN where the spectrum is not finite.

    `blur`, (50, 50) float32, first shares each bin's power (a row) among the bins. A spectrum in µm has a
    `floor` of power, under which noise hardly shows. One in the scanner's units has a `floor` of 0, and its
    own mean is taken from its logarithm, so that neither gain nor depth changes it.
    """
    with np.errstate(all="ignore"):
        shapes: Floats = np.square(spectra, dtype=np.float32) @ blur
        if floor:
            return np.asarray(np.log1p(shapes / np.float32(floor)) / np.float32(2))
        np.log(shapes, out=shapes)
    _centre(shapes)
    return shapes


@dataclass(frozen=True, eq=False)
class Scaling:
    """All float32."""

    blur: Floats
    floor: Floats
    """(1,). These two are as in `spectral_shapes`."""
    mean: Floats
    spread: Floats
    """(50,) each, over the training shapes."""
    prototypes: Floats
    """(K, 50): typical training shapes."""

    def apply(self, spectra: Floats) -> tuple[Floats, Floats]:
        """The network's input (N, 50), and each shape's distance (N,) from the nearest prototype.

        An unknown spectrum has an infinite distance.
        """
        shapes, distances = (
            spectral_shapes(spectra, self.blur, self.floor[0]),
            np.empty(len(spectra), np.float32),
        )
        _standardise(shapes, self.mean, self.spread, self.prototypes, shapes @ self.prototypes.T, distances)
        return shapes, distances


@kernel
def _centre(logs: Floats) -> None:
    """From log power to log magnitude less its mean."""
    for roi in range(len(logs)):
        peak = logs[roi, 0]
        for index in range(BINS):
            peak = max(peak, logs[roi, index])
        floor, total = peak - _RANGE, np.float32(0)
        for index in range(BINS):
            logs[roi, index] = floor if logs[roi, index] < floor else logs[roi, index]
            total += logs[roi, index]
        mean = total / np.float32(BINS) if np.isfinite(total) else np.float32(np.nan)
        for index in range(BINS):
            logs[roi, index] = (logs[roi, index] - mean) / np.float32(2)


@kernel
def _standardise(
    shapes: Floats, mean: Floats, spread: Floats, prototypes: Floats, products: Floats, distances: Floats
) -> None:
    """In place. `products` (N, K) holds each shape's dot product with each prototype."""
    norms = np.zeros(len(prototypes), np.float32)
    for which in range(len(prototypes)):
        for index in range(BINS):
            norms[which] += prototypes[which, index] ** 2
    for roi in range(len(shapes)):
        known, least, own = np.isfinite(shapes[roi, 0]), np.float32(np.inf), np.float32(0)
        for which in range(len(norms)):
            least = min(least, norms[which] - np.float32(2) * products[roi, which])
        for index in range(BINS):
            own += shapes[roi, index] ** 2
        for index in range(BINS):
            shapes[roi, index] = (
                (shapes[roi, index] - mean[index]) / spread[index] if known else np.float32(0)
            )
        distances[roi] = np.sqrt(abs(least + own)) if known else np.inf


DBN_OPERATORS = frozenset({"Gemm", "Sigmoid"})
"""The ONNX operators of the built-in deep belief network."""


class Network:
    """An ONNX graph from the (N, 50) scaled spectra of N ROIs to (N, K) latent features, with K of 2 or more.

    Nothing here is particular to the deep belief network: the names of the input and the output, and K, are
    read from the graph. Raises ValueError for a graph that is not self-contained, has another form, or holds
    an operator beyond `operators`.
    """

    def __init__(self, onnx_bytes: bytes, operators: Set[str] = DBN_OPERATORS) -> None:
        self.onnx_bytes, self._operators = onnx_bytes, operators
        options = onnxruntime.SessionOptions()
        # With one thread, onnxruntime runs in its caller and starts no pool that could spin.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        # ONNX lets a tensor name another file. No file can lie under the null device, so none is read.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        try:
            _check_operators(onnx_bytes, operators)
            self._session = onnxruntime.InferenceSession(onnx_bytes, options, ["CPUExecutionProvider"])
            self._input, self._output = (
                self._session.get_inputs()[0].name,
                self._session.get_outputs()[0].name,
            )
            latent = np.asarray(self.latent(np.zeros((3, BINS), np.float32)))
        except Exception as error:  # onnxruntime's errors share no other base
            raise ValueError(f"the network is not a self-contained ONNX graph: {error}") from error
        if latent.ndim != 2 or len(latent) != 3 or latent.shape[1] < 2 or latent.dtype != np.float32:
            raise ValueError("the network does not give two or more float32 features for each ROI")
        self.width: int = latent.shape[1]
        """K, the number of latent features."""

    def latent(self, inputs: Floats) -> Floats:
        """Return the (N, K) float32 latent features of (N, 50) float32 scaled spectra."""
        latent: Floats = self._session.run([self._output], {self._input: inputs})[0]
        return latent

    def __reduce__(self) -> tuple[type["Network"], tuple[bytes, Set[str]]]:
        """Let a training worker hand a network back to its parent process."""
        return Network, (self.onnx_bytes, self._operators)


def _check_operators(onnx_bytes: bytes, operators: Set[str]) -> None:
    """Refuse other operators: ONNX has loops and functions, so an unchecked graph could be any program."""
    import onnx  # slow to import, and a site without a model never needs it

    model = onnx.load_from_string(onnx_bytes)
    if model.functions or {node.op_type for node in model.graph.node} - operators:
        raise ValueError(f"it may hold only {' and '.join(sorted(operators))}")


@dataclass(frozen=True, eq=False)
class Mixture:
    """All float64. The components are in the order of `grading.CLASSES`."""

    centre: Floats
    axes: Floats
    """`(latent - centre) @ axes` is the whitened eigen space: (6,) and (6, 2)."""
    weights: Floats
    means: Floats
    covariances: Floats
    """(4,), (4, 2) and (4, 2, 2)."""

    def project(self, latent: Floats) -> Floats:
        points: Floats = (latent - self.centre) @ self.axes
        return points

    def posteriors(self, latent: Floats, known: Bools) -> Floats:
        """(N, 6) float32 to (N, 4) float32, with NaN rows where not `known`."""
        posteriors = np.empty((len(latent), len(self.weights)), np.float32)
        _posteriors(latent, known, self.centre, self.axes, self.means, *self._gaussians, posteriors)
        return posteriors

    @cached_property
    def _gaussians(self) -> tuple[Floats, Floats]:
        log_peaks = np.log(self.weights) - np.log(np.linalg.det(self.covariances)) / 2
        return np.linalg.inv(self.covariances), log_peaks


@kernel
def _posteriors(
    latent: Floats,
    known: Bools,
    centre: Floats,
    axes: Floats,
    means: Floats,
    precisions: Floats,
    log_peaks: Floats,
    posteriors: Floats,
) -> None:
    logs = np.empty(len(means))
    for roi in range(len(latent)):
        x = y = 0.0
        for unit in range(len(centre)):
            x += (latent[roi, unit] - centre[unit]) * axes[unit, 0]
            y += (latent[roi, unit] - centre[unit]) * axes[unit, 1]
        top = -np.inf
        for part in range(len(means)):
            dx, dy = x - means[part, 0], y - means[part, 1]
            form = precisions[part, 0, 0] * dx * dx + precisions[part, 1, 1] * dy * dy
            logs[part] = log_peaks[part] - form / 2 - precisions[part, 0, 1] * dx * dy
            top = max(top, logs[part])
        total = 0.0
        for part in range(len(means)):
            logs[part] = np.exp(max(logs[part] - top, -60.0))
            total += logs[part]
        for part in range(len(means)):
            posteriors[roi, part] = logs[part] / total if known[roi] else np.nan


@dataclass(frozen=True, eq=False)
class Classifier:
    scaling: Scaling
    network: Network
    mixture: Mixture

    def __post_init__(self) -> None:
        if not self.network.width == len(self.mixture.centre) == len(self.mixture.axes):
            raise ValueError(f"the mixture's `centre` and `axes` do not fit {self.network.width} features")

    def posteriors(self, spectra: Floats, max_distance: float) -> Floats:
        """(N, 50) to (N, 4) float32. A row is NaN if unknown, or `max_distance` from every prototype."""
        inputs, distances = self.scaling.apply(spectra)
        return self.mixture.posteriors(self.network.latent(inputs), distances < max_distance)

    def distances(self, spectra: Floats) -> Floats:
        return self.scaling.apply(spectra)[1]

    def eigen_points(self, spectra: Floats) -> Floats:
        """(N, 50) known spectra to (N, 2)."""
        return self.mixture.project(self.network.latent(self.scaling.apply(spectra)[0]))
