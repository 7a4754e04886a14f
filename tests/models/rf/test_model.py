from dataclasses import replace

import numpy as np
import onnx
import pytest
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal

from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, pack_arrays, read_folder
from sonograde.models.rf.model import RfModel
from support.models import FORMAT_1


@pytest.fixture(scope="module")
def folder():
    return read_folder(PHANTOM_MODELS / "rf")


@pytest.fixture(scope="module")
def model(folder):
    return RfModel(folder)


def test_posteriors_equal_obvious_numpy_through_a_50_100_50_6_network(folder, model):
    scaling, mixture = folder.arrays("scaling.npz"), folder.arrays("mixture.npz")
    shapes = np.log(np.sqrt(1 + model.examples.astype(float) ** 2 @ scaling["blur"] / scaling["floor"]))
    layer = (shapes - scaling["mean"]) / scaling["spread"]
    tensors = list(
        map(onnx.numpy_helper.to_array, onnx.load_from_string(folder.file("network.onnx")).graph.initializer)
    )
    assert [weights.shape for weights in tensors[::2]] == [(50, 100), (100, 50), (50, 6)]
    for weights, biases in zip(tensors[::2], tensors[1::2], strict=True):
        layer = expit(layer @ weights + biases)
    points = (layer - mixture["centre"]) @ mixture["axes"]
    parts = zip(mixture["weights"], mixture["means"], mixture["covariances"], strict=True)
    logs = [np.log(weight) + multivariate_normal(mean, cov).logpdf(points) for weight, mean, cov in parts]
    np.testing.assert_allclose(model.posteriors(model.examples), softmax(logs, axis=0).T, atol=1e-3)
    nearest = np.linalg.norm(shapes[:, None] - scaling["prototypes"], axis=2).min(axis=1)
    np.testing.assert_allclose(model.classifier.distances(model.examples), nearest, atol=1e-3)


@pytest.mark.parametrize("gain", [1e-6, 1e5])
def test_gain_changes_nothing_in_spectra_of_samples(gain):
    model = RfModel(read_folder(FORMAT_1 / "rf"))
    np.testing.assert_allclose(
        model.posteriors(model.examples * gain), model.posteriors(model.examples), atol=1e-3
    )


def test_empty_broken_and_unfamiliar_spectra_are_unknown_and_leave_their_neighbours_alone(model):
    spectra, bins = model.examples[:8].copy(), np.arange(50)
    spectra[0], spectra[1], spectra[2, 7], spectra[3, 30] = np.nan, -np.inf, np.inf, np.nan
    spectra[4], spectra[5] = 2, 0.1 + 5 * (bins == 34)  # noise alone, and a 7 Hz vibration
    posteriors = model.posteriors(spectra)
    assert np.isnan(posteriors[:6]).all()
    np.testing.assert_allclose(posteriors[6:], model.posteriors(model.examples[6:8]), atol=1e-4)
    assert model.posteriors(spectra[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    ("file", "name", "change", "cause"),
    [
        ("mixture.npz", "means", lambda means: means[::-1], "example outputs"),
        ("mixture.npz", "covariances", np.negative, "not positive"),
        ("mixture.npz", "axes", lambda axes: axes[:3], "`axes`"),
        ("scaling.npz", "mean", lambda mean: mean * np.nan, "`mean`"),
    ],
)
def test_wrong_arrays_are_refused(folder, file, name, change, cause):
    arrays = folder.arrays(file)
    changed = pack_arrays(arrays | {name: change(arrays[name])})
    with pytest.raises(InputError, match=cause):
        RfModel(replace(folder, files={**folder.files, file: changed}))


def test_wrong_settings_are_named(folder):
    settings = folder.manifest.settings | {
        "thresholds": folder.manifest.settings["thresholds"] | {"least_count": 0}
    }
    with pytest.raises(InputError, match="least_count"):
        RfModel(replace(folder, manifest=folder.manifest.model_copy(update={"settings": settings})))


def test_a_network_cannot_take_its_weights_from_another_file(folder, tmp_path, monkeypatch):
    graph = onnx.load_from_string(folder.file("network.onnx"))
    onnx.save(graph, tmp_path / "network.onnx", save_as_external_data=True, location="weights.bin")
    assert (tmp_path / "weights.bin").stat().st_size > 40_000
    monkeypatch.chdir(tmp_path)
    for network in ((tmp_path / "network.onnx").read_bytes(), b"no graph"):
        with pytest.raises(InputError, match="self-contained"):
            RfModel(replace(folder, files={**folder.files, "network.onnx": network}))


@pytest.mark.parametrize("part", ["node", "function"])
def test_a_network_holds_nothing_but_its_layers(folder, part):
    network = onnx.load_from_string(folder.file("network.onnx"))
    node = onnx.helper.make_node("Relu", ["scaled_spectra"], ["unused"])
    if part == "node":
        network.graph.node.append(node)
    else:
        opsets = network.opset_import
        network.functions.append(
            onnx.helper.make_function("own", "Gemm", node.input, node.output, [node], opsets)
        )
    with pytest.raises(InputError, match="only Gemm and Sigmoid"):
        RfModel(replace(folder, files={**folder.files, "network.onnx": network.SerializeToString()}))


@pytest.mark.parametrize(
    ("pinned", "words"),
    [
        ({"feature_version": 99}, "version 99"),
        ({"config": {"wall_filter_hz": 0.3}}, "`wall_filter_hz` at 0.3"),
    ],
)
def test_a_model_of_other_features_is_refused(folder, pinned, words):
    settings = folder.manifest.settings
    changed = folder.manifest.model_copy(
        update={"settings": settings | {"features": settings["features"] | pinned}}
    )
    with pytest.raises(InputError, match=f"{words}.*Train the model again"):
        RfModel(replace(folder, manifest=changed))
