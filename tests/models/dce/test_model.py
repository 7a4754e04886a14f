from dataclasses import replace

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from sonograde.models.dce.classifier import VARIANCE_FLOOR, fit_classifier
from sonograde.models.dce.config import FEATURE_VERSION, feature_config
from sonograde.models.dce.model import DceModel
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, ModelFolder, pack_arrays, read_folder
from support.dce_pixels import gaussian_pixels, trained_model


def folder_of(trained, path):
    return ModelFolder(path, trained.manifest, dict(trained.files))


@pytest.mark.parametrize("components", [1, 3])
def test_malignancy_and_confidence_are_those_of_scikit_learns_mixtures_with_equal_priors(components):
    pixels = gaussian_pixels().where(np.r_[0:1200:2, 1:400:2])  # three benign pixels to each malignant one
    values = pixels.of(["mu", "r", "pt"]).astype(float)
    points = (values / np.percentile(values, 90, axis=1, keepdims=True)).T
    benign, malignant = (
        np.exp(
            GaussianMixture(components, reg_covar=VARIANCE_FLOOR, random_state=0)
            .fit(points[own])
            .score_samples(points)
        )
        for own in (~pixels.malignant, pixels.malignant)
    )
    verdict = fit_classifier(values, pixels.malignant, components).judge(values)
    np.testing.assert_allclose(verdict.malignancy, malignant / (benign + malignant), atol=1e-9)
    np.testing.assert_allclose(
        verdict.confidence, 2 * np.maximum(benign, malignant) / (benign + malignant) - 1, atol=1e-9
    )


def test_a_constant_parameter_does_no_harm():
    pixels = gaussian_pixels()
    values = np.vstack([pixels.of(["mu"]), np.full(len(pixels), 20), np.zeros(len(pixels))])
    with_constants = fit_classifier(values, pixels.malignant).judge(values)
    alone = fit_classifier(values[:1], pixels.malignant).judge(values[:1])
    np.testing.assert_allclose(with_constants.malignancy, alone.malignancy, atol=1e-6)


def test_the_stored_set_and_threshold_decide_what_is_unknown(tmp_path):
    model = DceModel(folder_of(trained_model(parameters=("mu",), min_confidence=0.6), tmp_path))
    mu = np.array([[7, 11, 9], [np.nan, 500, np.inf]], np.float32)
    malignancy, confidence = model.classify({"mu": mu})
    assert malignancy.dtype == confidence.dtype == np.float32
    assert malignancy[0, 0] > 0.9 and malignancy[0, 1] < 0.1
    assert np.isnan(malignancy[0, 2]) and confidence[0, 2] < 0.2
    assert np.isnan(malignancy[1]).all() and np.isnan(confidence[1]).all()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("benign_means", lambda means: means * 1.01, "example outputs"),
        ("reach", lambda reach: reach * 0, "example outputs"),
        ("malignant_covariances", lambda covariances: -covariances, "damaged"),
        ("malignant_means", lambda means: means[:, :2], "damaged"),
        ("scale", lambda scale: scale * np.nan, "damaged"),
        ("scale", lambda scale: scale.astype(str), "damaged"),
    ],
)
def test_arrays_that_changed_under_a_valid_checksum_are_refused(tmp_path, name, change, cause):
    folder = folder_of(trained_model(), tmp_path)
    arrays = folder.arrays("mixtures.npz")
    folder.files["mixtures.npz"] = pack_arrays(arrays | {name: change(arrays[name])})
    with pytest.raises(InputError, match=cause):
        DceModel(folder)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"features": {"fall_db": 3.0}}, "fall_db = 3.*Train it again"),
        ({"feature_version": FEATURE_VERSION + 1}, "contrast features.*Train it again"),
        ({"parameters": ["r", "mu", "kappa", "psa"]}, "`psa`"),
        ({"min_confidence": 2}, "min_confidence"),
    ],
)
def test_a_model_for_other_features_is_refused(tmp_path, settings, cause):
    folder = folder_of(trained_model(), tmp_path)
    folder.manifest.settings.update(settings)
    with pytest.raises(InputError, match=cause):
        DceModel(folder)


@pytest.mark.parametrize(
    ("version", "held_out", "served"),
    [
        (1, {"auc": (0.9, 0.1, 19), "sensitivity": (0.8, 0.2, 19), "specificity": (0.8, 0.2, 19)}, True),
        (1, {"auc": (0.55, 0.2, 19), "sensitivity": (0.8, 0.2, 19), "specificity": (0.8, 0.2, 19)}, False),
        (1, {"auc": (0.9, 0.1, 19), "sensitivity": (0.05, 0.1, 19), "specificity": (0.99, 0.0, 19)}, False),
        (1, {"auc": (1, None, 1), "sensitivity": (1, None, 1), "specificity": (1, None, 1)}, False),
        (1, {}, False),
        (2, {"auc": (0.9, 0.1, 19), "sensitivity": (0.8, 0.2, 19), "specificity": (0.8, 0.2, 19)}, False),
    ],
)
def test_a_manifest_without_a_verdict_is_judged_by_its_held_out_figures(tmp_path, version, held_out, served):
    folder = folder_of(trained_model(), tmp_path)
    del folder.manifest.settings["beats_chance"]
    figures = {name: dict(zip(("mean", "sd", "count"), each, strict=True)) for name, each in held_out.items()}
    manifest = folder.manifest.model_copy(update={"format_version": version, "held_out": figures})
    assert DceModel(replace(folder, manifest=manifest)).beats_chance is served


def test_a_new_model_pins_the_feature_version_and_thresholds():
    settings = trained_model().manifest.settings
    assert (settings["feature_version"], settings["features"]) == (FEATURE_VERSION, feature_config())


def test_the_released_models_retired_setting_does_not_refuse_it(tmp_path):
    folder = folder_of(trained_model(), tmp_path)
    folder.manifest.settings["features"]["overlap_fall"] = 0.2
    assert DceModel(folder).beats_chance


def test_the_built_in_model_loads_and_says_that_it_is_simulated():
    model = DceModel(read_folder(PHANTOM_MODELS / "dce", "dce"))
    assert (model.scanner, model.simulated, model.parameters) == ("phantom", True, ("r", "mu", "kappa", "pt"))
