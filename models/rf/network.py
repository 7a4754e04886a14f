"""The network of the ROI classifier, as an ONNX graph: our deep belief network, or a researcher's own.

The name of the graph's input says what it takes. A researcher's network takes `spectra` or `series`, exactly
as `sonograde measure` writes them. Ours takes spectra that `Scaling` has prepared.

ONNX has loops, functions and references to files, so an unchecked graph could be any program. A model folder
must hold data only, and a recording must replay exactly, so every graph is checked before it runs.
"""

import math
import os
import time
from collections.abc import Iterator
from typing import Any, Literal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime reports to its maker from the moment of import

import numpy as np
import onnxruntime

from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.spectra_kernel import BINS, WINDOW

NetworkInput = Literal["scaled_spectra", "spectra", "series"]

_OWN_INPUTS: dict[str, NetworkInput] = {"spectra": "spectra", "series": "series"}
_DBN_OPERATORS = frozenset({"Gemm", "Sigmoid"})
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")
"""The beginnings of their names."""
_MAX_TRIPS = 10 * WINDOW
"""The longest loop. A recurrent cell that is written as a loop takes one trip for each frame."""
_MAX_FEATURES = 1024
"""Training finds the eigenvectors of the features' covariance, whose cost grows with the cube of this."""
_TIMED_TARGETS, _FRAME_SHARE = 3, 0.5
"""A network must grade this many targets, a usual case's, in this share of the time between two frames."""


class Network:
    """An ONNX graph from the (N, 50) spectra or the (N, 100) series of N ROIs to (N, K) latent features.

    Raises ValueError for a graph that is not self-contained, has another form, or may not end.
    """

    def __init__(self, onnx_bytes: bytes, *, own: bool = False) -> None:
        """With `own`, the graph must be a researcher's, whose input is `spectra` or `series`."""
        self.onnx_bytes = onnx_bytes
        self.takes = _check_graph(onnx_bytes, own)
        options = onnxruntime.SessionOptions()
        # With one thread, onnxruntime runs in its caller and starts no pool that could spin.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        # No file can lie under the null device, so onnxruntime reads none, whatever a tensor names.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        try:
            self._session = onnxruntime.InferenceSession(onnx_bytes, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base
            raise ValueError(f"onnxruntime cannot load the network: {error}") from error
        # scikit-learn's classifiers also give each ROI's label, which is not needed.
        outputs = [each.name for each in self._session.get_outputs() if each.type == "tensor(float)"]
        if len(outputs) != 1:
            raise ValueError(
                f"the network has {len(outputs)} float32 outputs, and must have one, of shape (N, K)"
            )
        self._input, self._output = self._session.get_inputs()[0].name, outputs[0]
        self.width = self._check_outputs()
        """The number of columns that `latent` gives."""

    @property
    def is_own(self) -> bool:
        """Whether this is a researcher's network, which Sonograde did not train."""
        return self.takes != "scaled_spectra"

    def latent(self, inputs: Floats) -> Floats:
        """Return the (N, K) float32 features of N ROIs. A single feature gets a column of zeros beside it."""
        latent: Floats = self._session.run([self._output], {self._input: inputs})[0]
        return np.pad(latent, ((0, 0), (0, 1))) if latent.shape[1:] == (1,) else latent

    def check_speed(self, frame_rate_hz: float) -> None:
        """Raise InputError if grades would fall behind frames at this rate, on this machine."""
        inputs, allowed_s = self._made_up_inputs(_TIMED_TARGETS * CORE_ROIS), _FRAME_SHARE / frame_rate_hz
        least_s = math.inf
        for _ in range(3):
            start = time.thread_time()  # which other programs do not lengthen
            self.latent(inputs)
            least_s = min(least_s, time.thread_time() - start)
            if least_s <= allowed_s:
                return
        raise InputError(
            f"The network is too slow: it takes {1000 * least_s:.0f} ms for the {len(inputs)} ROIs of "
            f"{_TIMED_TARGETS} targets, and {frame_rate_hz:g} frames a second leave it "
            f"{1000 * allowed_s:.3g} ms. Use a smaller network, or a faster computer."
        )

    def _made_up_inputs(self, count: int) -> Floats:
        shape = count, WINDOW if self.takes == "series" else BINS
        return np.random.default_rng(0).uniform(0.1, 2, shape).astype(np.float32)

    def _check_outputs(self) -> int:
        """Run the graph on a few ROIs, together and alone, and return its number of features."""
        inputs = self._made_up_inputs(3)
        try:
            together, again, alone = self.latent(inputs), self.latent(inputs), self.latent(inputs[-1:])
        except Exception as error:
            raise ValueError(
                f"the network must take float32 of shape (N, {inputs.shape[1]}) for any N: {error}"
            ) from error
        if together.ndim != 2 or len(together) != 3 or not 0 < together.shape[1] <= _MAX_FEATURES:
            raise ValueError(
                f"the network gives {together.shape} for 3 ROIs, and must give (3, K) with K up to "
                f"{_MAX_FEATURES}"
            )
        if not np.array_equal(together, again, equal_nan=True):
            raise ValueError("the network gives other outputs each time, as dropout does in training mode")
        if alone.shape != together[-1:].shape or not np.allclose(
            alone, together[-1:], rtol=1e-3, atol=1e-4, equal_nan=True
        ):
            raise ValueError(
                "the network's output for one ROI depends on the other ROIs, as in an LSTM without "
                "`batch_first`"
            )
        return int(together.shape[1])

    def __reduce__(self) -> tuple[type["Network"], tuple[bytes]]:
        """Let a network pass between a training worker and its parent process."""
        return Network, (self.onnx_bytes,)


def _check_graph(onnx_bytes: bytes, own: bool) -> NetworkInput:
    """Raise ValueError unless the graph is safe to run, and return what it takes."""
    import onnx  # slow to import, and a site without a model never needs it

    try:
        model = onnx.load_from_string(onnx_bytes)
    except Exception as error:
        raise ValueError("the network is not a self-contained ONNX graph") from error
    parts = list(_parts(model))
    if any(isinstance(each, onnx.TensorProto) and each.data_location == each.EXTERNAL for each in parts):
        raise ValueError("the network is not self-contained: it keeps weights in another file")
    weights = {each.name for each in model.graph.initializer}
    inputs = [each.name for each in model.graph.input if each.name not in weights]
    takes = _OWN_INPUTS.get(inputs[0]) if len(inputs) == 1 else None
    if len(inputs) != 1 or (own and not takes):
        named = ", ".join(map(repr, inputs)) or "none"
        raise ValueError(f"the network must have one input, named `spectra` or `series`, and has {named}")
    nodes = [each for each in parts if isinstance(each, onnx.NodeProto)]
    if not takes and (model.functions or {node.op_type for node in nodes} - _DBN_OPERATORS):
        raise ValueError(f"the deep belief network may hold only {' and '.join(sorted(_DBN_OPERATORS))}")
    custom = [node.op_type for node in nodes if node.domain not in _STANDARD_DOMAINS]
    if custom := custom + [function.name for function in model.functions]:
        raise ValueError(f"the network has a custom operator, {custom[0]!r}")
    for node in nodes:
        if node.op_type.startswith(_RANDOM_OPERATORS):
            raise ValueError(f"the network draws random numbers, in {node.op_type}")
        if node.op_type == "Loop" and not _is_bounded(node, model.graph):
            raise ValueError(
                f"the network has a loop that may not end. A loop needs a constant count of up to "
                f"{_MAX_TRIPS}, and may not lie in another"
            )
    return takes or "scaled_spectra"


def _parts(message: Any) -> Iterator[Any]:
    """Yield every message within a protobuf message, such as the nodes and tensors of nested graphs."""
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield part
                yield from _parts(part)


def _is_bounded(loop: Any, graph: Any) -> bool:
    """Whether a Loop node lies in the main graph, and its count of trips is a small constant there."""
    from onnx import numpy_helper

    constants = {each.name: each for each in graph.initializer} | {
        name: attribute.t
        for node in graph.node
        if node.op_type == "Constant"
        for name, attribute in zip(node.output, node.attribute, strict=False)
        if attribute.name == "value"
    }
    count = constants.get(loop.input[0]) if loop.input and loop in graph.node else None
    return count is not None and bool((numpy_helper.to_array(count) <= _MAX_TRIPS).all())
