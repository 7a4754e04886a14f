"""The trained 50-100-50-6 network, run by onnxruntime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime reports to its maker from the moment of import

import numpy as np
import onnx
import onnxruntime

from sonograde.models.arrays import Floats
from sonograde.models.rf.spectra_kernel import BINS

WIDTHS = (BINS, 100, 50, 6)
INPUT, OUTPUT = "scaled_spectra", "latent"
_OPERATORS = {"Gemm", "Sigmoid"}


class Network:
    def __init__(self, onnx_bytes: bytes) -> None:
        """Raises ValueError for anything but a self-contained graph from 50 inputs to 6 outputs."""
        self.onnx_bytes = onnx_bytes
        options = onnxruntime.SessionOptions()
        # With one thread, onnxruntime runs in its caller and starts no pool that could spin.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        # ONNX lets a tensor name another file. No file can lie under the null device, so none is read.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        try:
            _check_operators(onnx_bytes)
            self._session = onnxruntime.InferenceSession(onnx_bytes, options, ["CPUExecutionProvider"])
            latent = self.latent(np.zeros((3, BINS), np.float32))
        except Exception as error:  # onnxruntime's errors share no other base
            raise ValueError(f"the network is not a self-contained ONNX graph: {error}") from error
        if np.shape(latent) != (3, WIDTHS[-1]) or latent.dtype != np.float32:
            raise ValueError(f"the network does not give {WIDTHS[-1]} float32 features for each ROI")

    def latent(self, inputs: Floats) -> Floats:
        """(N, 50) float32 to (N, 6) float32."""
        latent: Floats = self._session.run([OUTPUT], {INPUT: inputs})[0]
        return latent

    def __reduce__(self) -> tuple[type["Network"], tuple[bytes]]:
        """Lets a training worker hand a network back."""
        return Network, (self.onnx_bytes,)


def _check_operators(onnx_bytes: bytes) -> None:
    """Refuse all but a plain feed-forward graph. With loops or functions, a graph could be any program."""
    model = onnx.load_model_from_string(onnx_bytes)
    if model.functions or {node.op_type for node in model.graph.node} - _OPERATORS:
        raise ValueError("it may hold only Gemm and Sigmoid")
