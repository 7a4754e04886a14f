"""Labelled pixels with known statistics, and contrast models made of them."""

import numpy as np

from sonograde.models.dce.folds import Recipe, fit
from sonograde.models.dce.model import pack_model
from sonograde.models.dce.pixels import MEASURES, Pixels
from sonograde.models.folder import Manifest
from sonograde.tools.training.outputs import TrainedModel


def gaussian_pixels(patients=6, each=200, shifts=None, seed=0):
    """Every measure is 10 ± 1, and `shifts` moves some in the malignant half of each patient."""
    random = np.random.default_rng(seed)
    patient, malignant = np.arange(patients * each) // each, np.arange(patients * each) % 2 == 1
    values = 10 + random.standard_normal((len(MEASURES), len(patient)))
    for name, shift in ({"mu": -2, "r": 1.5} if shifts is None else shifts).items():
        values[MEASURES.index(name), malignant] += shift
    return Pixels(values.astype(np.float32), malignant, patient)


def trained_model(seed=0, **choices):
    recipe = Recipe(**choices)
    fitted = fit(gaussian_pixels(seed=seed), recipe)
    settings, files = pack_model(fitted.classifier, fitted.parameters, recipe.min_confidence, True)
    return TrainedModel(Manifest(kind="dce", scanner="phantom", simulated=True, settings=settings), files)
