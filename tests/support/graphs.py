"""ONNX graphs with the operators and shapes that PyTorch and skl2onnx export, built without either."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node


def graph(nodes, weights, takes="spectra", outputs=(("out", TensorProto.FLOAT),), rois="N"):
    shape = [rois, 100 if takes == "series" else 50]
    arrays = {name: np.asarray(each) for name, each in weights.items()}
    body = helper.make_graph(
        nodes,
        "main_graph",
        [helper.make_tensor_value_info(takes, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs],
        [
            numpy_helper.from_array(each.astype(np.float32) if each.dtype.kind == "f" else each, name)
            for name, each in arrays.items()
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(body, opset_imports=opsets, ir_version=8)


def scikit_pipeline(pipeline):
    """A fitted StandardScaler and ReLU MLPClassifier of three classes, as skl2onnx writes them with `zipmap`
    off: the labels first, and then the probabilities."""
    scaler, network = pipeline[0], pipeline[1]
    scaling = {"offset": scaler.mean_.tolist(), "scale": (1 / scaler.scale_).tolist()}
    nodes = [
        node("Scaler", ["spectra"], ["scaled"], domain="ai.onnx.ml", **scaling),
        node("Cast", ["scaled"], ["cast"], to=TensorProto.FLOAT),
        node("MatMul", ["cast", "w0"], ["m0"]),
        node("Add", ["m0", "b0"], ["a0"]),
        node("Relu", ["a0"], ["hidden"]),
        node("MatMul", ["hidden", "w1"], ["m1"]),
        node("Add", ["m1", "b1"], ["a1"]),
        node("Softmax", ["a1"], ["probabilities"]),
        node("ArgMax", ["probabilities"], ["best"], axis=1),
        node("ArrayFeatureExtractor", ["classes", "best"], ["picked"], domain="ai.onnx.ml"),
        node("Reshape", ["picked", "flat"], ["label"]),
    ]
    weights = dict(zip(("w0", "w1", "b0", "b1"), network.coefs_ + network.intercepts_, strict=True))
    outputs = ("label", TensorProto.INT64), ("probabilities", TensorProto.FLOAT)
    return graph(nodes, weights | {"classes": network.classes_, "flat": [-1]}, outputs=outputs)


def lstm_weights(hidden):
    """Random gates, in ONNX's order: input, output, forget and cell."""
    random = np.random.default_rng(0)
    shapes = {"W": (1, 4 * hidden, 1), "R": (1, 4 * hidden, hidden), "B": (1, 8 * hidden)}
    return {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}


def torch_lstm(weights, batch_first=True):
    """`lstm(series[..., None])[0].mean(dim=1)` as PyTorch writes it, with a zero state for each ROI."""
    hidden, order = weights["R"].shape[2], [1, 0, 2] if batch_first else [0, 1, 2]
    nodes = [
        node("Constant", [], ["last"], value=numpy_helper.from_array(np.array([-1]))),
        node("Unsqueeze", ["series", "last"], ["steps"]),
        node("Transpose", ["steps"], ["by_time"], perm=order),
        node("Shape", ["by_time"], ["shape"]),
        node("Gather", ["shape", "one"], ["batch"]),
        node("Concat", ["one", "batch", "hidden"], ["state_shape"], axis=0),
        node("ConstantOfShape", ["state_shape"], ["zero"]),
        node("LSTM", ["by_time", "W", "R", "B", "", "zero", "zero"], ["y", "h", "c"], hidden_size=hidden),
        node("Squeeze", ["y", "one"], ["states"]),
        node("Transpose", ["states"], ["by_roi"], perm=order),
        node("ReduceMean", ["by_roi"], ["out"], axes=[1], keepdims=0),
    ]
    return graph(nodes, weights | {"one": [1], "hidden": [hidden]}, "series")
