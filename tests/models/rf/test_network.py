import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from scipy.special import expit

from sonograde.models.errors import InputError
from sonograde.models.rf.network import Network
from support.graphs import graph, lstm_weights, torch_lstm


def own(model):
    return Network(model.SerializeToString(), own=True)


def loop(count):
    """Doubles its input in each trip, for as long as a condition holds that is always true."""
    values = [
        helper.make_tensor_value_info(name, kind, shape)
        for name, kind, shape in [
            ("trip", TensorProto.INT64, []),
            ("go", TensorProto.BOOL, []),
            ("x", TensorProto.FLOAT, None),
            ("go_on", TensorProto.BOOL, []),
            ("y", TensorProto.FLOAT, None),
        ]
    ]
    steps = [node("Identity", ["go"], ["go_on"]), node("Add", ["x", "x"], ["y"])]
    body = helper.make_graph(steps, "body", values[:3], values[3:])
    nodes = [node("Loop", ["count" if count else "", "true", "spectra"], ["out"], body=body)]
    return graph(nodes, {"true": True, "count": count})


def test_an_lstm_equals_obvious_numpy():
    weights, series = lstm_weights(5), np.random.default_rng(1).normal(size=(7, 100)).astype(np.float32)
    state, cell, states = np.zeros((7, 5)), np.zeros((7, 5)), []
    for step in series.T:
        sums = step[:, None] @ weights["W"][0].T + state @ weights["R"][0].T
        entering, leaving, kept, new = np.split(sums + weights["B"].reshape(2, -1).sum(axis=0), 4, axis=1)
        cell = expit(kept) * cell + expit(entering) * np.tanh(new)
        states.append(state := expit(leaving) * np.tanh(cell))
    network = own(torch_lstm(weights))
    assert (network.takes, network.width) == ("series", 5)
    np.testing.assert_allclose(network.latent(series), np.mean(states, axis=0), atol=1e-4)


def test_a_counted_loop_and_a_single_feature_are_taken():
    ones = np.ones((2, 50), np.float32)
    assert (own(loop(3)).latent(ones) == 8).all()
    single = own(graph([node("ReduceMean", ["spectra"], ["out"], axes=[1])], {}))
    assert single.latent(ones).tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (loop(0), "may not end"),
        (loop(10**12), "may not end"),
        (graph([node("Gelu", ["spectra"], ["out"], domain="com.microsoft")], {}), "custom operator, 'Gelu'"),
        (graph([node("RandomNormalLike", ["spectra"], ["out"])], {}), "random numbers"),
        (graph([node("Dropout", ["spectra", "p", "on"], ["out"])], {"p": 0.5, "on": True}), "each time"),
        (graph([node("Relu", ["X"], ["out"])], {}, "X"), "`spectra` or `series`, and has 'X'"),
        (graph([node("Relu", ["spectra"], ["out"])], {}, rois=1), "for any N"),
        (graph([node("ReduceMean", ["spectra"], ["out"], axes=[1], keepdims=0)], {}), r"must give \(3, K\)"),
        (torch_lstm(lstm_weights(5), batch_first=False), "depends on the other ROIs"),
    ],
)
def test_a_graph_that_cannot_serve_is_refused_with_its_cause(model, cause):
    with pytest.raises(ValueError, match=cause):
        own(model)


def test_weights_in_another_file_are_refused(tmp_path, monkeypatch):
    model = graph([node("MatMul", ["spectra", "w"], ["out"])], {"w": np.ones((50, 50))})
    onnx.save(model, tmp_path / "own.onnx", save_as_external_data=True, location="weights.bin")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="another file"):
        Network((tmp_path / "own.onnx").read_bytes(), own=True)


def test_a_network_that_is_too_slow_for_the_frame_rate_is_refused_with_its_time():
    network = own(torch_lstm(lstm_weights(200)))
    network.check_speed(frame_rate_hz=0.01)
    with pytest.raises(InputError, match="too slow") as refusal:
        network.check_speed(frame_rate_hz=1000)
    assert int(re.search(r"takes (\d+) ms .* leave it 0.5 ms", str(refusal.value))[1]) >= 1
