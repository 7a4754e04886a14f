"""A trained contrast model: what its folder holds, and how it turns parameter maps into malignancy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.classifier import ClassMixture, PixelClassifier
from sonograde.models.dce.config import FEATURE_VERSION, feature_config
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder, pack_arrays

_MIXTURES = "mixtures.npz"
_EXAMPLES = "examples.npz"
_CLASSES = ("benign", "malignant")
_RETIRED_FIELDS = frozenset({"overlap_fall"})
"""Older models store these thresholds, which tuned an earlier way of measuring the same parameters."""


class _DceModelSettings(BaseModel):
    parameters: Annotated[tuple[str, ...], Field(min_length=1)]
    min_confidence: Annotated[float, Field(ge=0, lt=1)]
    features: dict[str, Any]
    feature_version: int | None = None
    """Models that were trained before features had a version do not state one, and still open."""
    beats_chance: bool | None = None
    """It found cancer better than chance in held-out patients. The first models of format 1 do not say."""


class _Spread(BaseModel):
    """A held-out figure over patients."""

    mean: float
    sd: float
    count: Annotated[int, Field(ge=3)]

    @property
    def least(self) -> float:
        return self.mean - 2 * self.sd / math.sqrt(self.count)


class DceModel:
    """A trained contrast classifier. It refuses a folder that is incomplete, that was trained on other
    features, or that no longer gives its stored example outputs."""

    def __init__(self, folder: ModelFolder) -> None:
        settings = _read_settings(folder)
        self.identity = folder.identity
        self.simulated = folder.manifest.simulated
        self.scanner = folder.manifest.scanner
        self.parameters = settings.parameters
        self.min_confidence = settings.min_confidence
        self.beats_chance = bool(settings.beats_chance)
        if settings.beats_chance is None and folder.manifest.format_version == 1:
            self.beats_chance = _held_out_beats_chance(folder.manifest.held_out)
        try:
            self.classifier = _read_classifier(folder.arrays(_MIXTURES), len(self.parameters))
            examples = folder.arrays(_EXAMPLES)
            now, then = self.classifier.judge(examples["values"]).malignancy, examples["malignancy"]
            same = np.isfinite(then).any() and np.allclose(now, then, rtol=0, atol=1e-6, equal_nan=True)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{folder.path} holds damaged arrays ({error}). Train it again.") from error
        if not same:
            raise InputError(f"{folder.path} does not give its stored example outputs. Train it again.")

    def classify(self, parameters: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """Return the malignancy and the confidence, from 0 to 1, as float32 in the parameters' one shape.

        Both are NaN where a parameter is unknown or the pixel is far from both classes. Malignancy is also
        NaN where the confidence is under the model's threshold.
        """
        values = np.array([parameters[name] for name in self.parameters], dtype=float)
        verdict = self.classifier.judge(values.reshape(len(values), -1))
        confidence = verdict.confidence
        malignancy = np.where(confidence >= self.min_confidence, verdict.malignancy, np.nan)
        shape = values.shape[1:]
        return malignancy.astype(np.float32).reshape(shape), confidence.astype(np.float32).reshape(shape)


def pack_model(
    classifier: PixelClassifier, parameters: Sequence[str], min_confidence: float, beats_chance: bool
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the manifest's settings and the folder's files for a trained classifier."""
    arrays = {"scale": classifier.scale, "reach": np.array(classifier.reach)}
    for name in _CLASSES:
        mixture = getattr(classifier, name)
        arrays |= {f"{name}_{part.name}": getattr(mixture, part.name) for part in fields(ClassMixture)}
    values = _example_values(classifier)
    examples = {"values": values, "malignancy": classifier.judge(values).malignancy}
    settings = _DceModelSettings(
        parameters=tuple(parameters),
        min_confidence=min_confidence,
        features=feature_config(),
        feature_version=FEATURE_VERSION,
        beats_chance=beats_chance,
    )
    files = {_MIXTURES: pack_arrays(arrays), _EXAMPLES: pack_arrays(examples)}
    return settings.model_dump(mode="json"), files


def _example_values(classifier: PixelClassifier) -> Floats:
    """Points on the line through both classes and well beyond them. No patient's pixel is stored."""
    benign, malignant = classifier.benign.means[0], classifier.malignant.means[0]
    steps = np.concatenate([np.linspace(-1, 2, 31), [-100, 100]])
    values: Floats = (benign + np.outer(steps, malignant - benign)) * classifier.scale
    return values.T


def _read_settings(folder: ModelFolder) -> _DceModelSettings:
    try:
        settings = _DceModelSettings.model_validate(folder.manifest.settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{folder.path} has a damaged manifest (settings.{first['loc'][0]}: {first['msg']}). "
            "Train it again."
        ) from error
    if strange := [name for name in settings.parameters if name not in PARAMETERS]:
        raise InputError(f"{folder.path} uses `{strange[0]}`, which is not a contrast parameter.")
    if settings.feature_version not in (None, FEATURE_VERSION):
        raise InputError(
            f"{folder.path} was trained on version {settings.feature_version} of the contrast features, and "
            f"this Sonograde computes version {FEATURE_VERSION}. Train it again."
        )
    current = feature_config()
    for name, trained in settings.features.items():
        if name not in _RETIRED_FIELDS and current.get(name) != trained:
            raise InputError(
                f"{folder.path} was trained with {name} = {trained}, and this Sonograde makes its maps with "
                f"{current.get(name)}. Train it again."
            )
    return settings


def _held_out_beats_chance(held_out: Mapping[str, Any]) -> bool:
    """Whether the patients' mean AUC, and their mean of sensitivity and specificity, are both two standard
    errors above a half. Figures that are missing prove nothing."""
    try:
        auc, sensitivity, specificity = (
            _Spread.model_validate(held_out.get(name)) for name in ("auc", "sensitivity", "specificity")
        )
    except ValidationError:
        return False
    return auc.least > 0.5 and (sensitivity.least + specificity.least) / 2 > 0.5


def _read_classifier(arrays: Mapping[str, Array], parameters: int) -> PixelClassifier:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("a number is not finite")
    if arrays["scale"].shape != (parameters,) or (arrays["scale"] <= 0).any():
        raise ValueError("`scale` must hold one positive number for each parameter")
    benign, malignant = (
        ClassMixture(*(arrays[f"{name}_{part.name}"] for part in fields(ClassMixture))) for name in _CLASSES
    )
    if (benign.weights <= 0).any() or (malignant.weights <= 0).any():
        raise ValueError("a weight is not positive")
    return PixelClassifier(arrays["scale"], benign, malignant, float(arrays["reach"]))
