"""A trained RF model, as the service uses it and as its folder holds it."""

from dataclasses import asdict, fields
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder, pack_arrays
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.grading import CORE_ROIS, CoreGrade, grade_core
from sonograde.models.rf.mixture import Mixture
from sonograde.models.rf.network import Network
from sonograde.models.rf.scaling import Scaling
from sonograde.models.rf.spectra_kernel import BINS

_NETWORK, _SCALING, _MIXTURE, _EXAMPLES = "network.onnx", "scaling.npz", "mixture.npz", "examples.npz"
_EXAMPLE_TOLERANCE = 2e-3
_SHAPES = {  # None stands for any size
    "blur": (BINS, BINS),
    "mean": (BINS,),
    "spread": (BINS,),
    "prototypes": (None, BINS),
    "centre": (6,),
    "axes": (6, 2),
    "weights": (4,),
    "means": (4, 2),
    "covariances": (4, 2, 2),
    "spectra": (None, BINS),
    "posteriors": (None, 4),
}


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class RfFeatures(_Settings):
    """How the training spectra were made, and so how the live ones must be."""

    frame_rate_hz: Annotated[float, Field(gt=0)]
    iq: bool
    remove_drift: bool
    max_drift_mm: Annotated[float, Field(gt=0)]
    window_frames: Literal[100] = 100
    roi_mm: Literal[1] = 1


class Thresholds(_Settings):
    max_distance: Annotated[float, Field(gt=0)]
    """An ROI whose shape is this far from every prototype is unfamiliar."""
    least_count: Annotated[int, Field(ge=1, le=CORE_ROIS)]
    """The fewest cancerous ROIs that make a core cancerous."""
    tells: Literal["grades", "cancer", "nothing"] = "grades"
    """What it told apart better than chance in held-out patients."""


class RfModelSettings(_Settings):
    """A manifest's `settings`."""

    features: RfFeatures
    thresholds: Thresholds


class RfModel:
    def __init__(self, folder: ModelFolder) -> None:
        """Raises InputError unless the folder is whole and reproduces its stored example outputs."""
        self.identity = folder.identity
        self.simulated = folder.manifest.simulated
        self.scanner = folder.manifest.scanner
        try:
            settings = RfModelSettings.model_validate(folder.manifest.settings)
            self.classifier = _read_classifier(folder)
            examples = _arrays(folder, _EXAMPLES, ["spectra", "posteriors"], np.float32)
            _check_examples(self.classifier, examples)
        except ValueError as error:
            raise InputError(
                f"{folder.path} is not a usable RF model: {_cause(error)}. Train the model again."
            ) from error
        self.features, self.thresholds = settings.features, settings.thresholds
        self.examples = examples["spectra"]

    def posteriors(self, spectra: Floats) -> Floats:
        """(N, 50) to (N, 4) float32, with NaN rows where an ROI is unknown or unfamiliar. Thread-safe."""
        return self.classifier.posteriors(spectra, self.thresholds.max_distance)

    def grade(self, posteriors: Floats) -> CoreGrade:
        return grade_core(posteriors, self.thresholds.least_count)


def model_files(classifier: Classifier, examples: Floats) -> dict[str, bytes]:
    """A folder's data files. `examples` are (N, 50) known spectra, whose outputs each load will check."""
    return {
        _NETWORK: classifier.network.onnx_bytes,
        _SCALING: pack_arrays(asdict(classifier.scaling)),
        _MIXTURE: pack_arrays(asdict(classifier.mixture)),
        _EXAMPLES: pack_arrays({"spectra": examples, "posteriors": classifier.posteriors(examples, np.inf)}),
    }


def _read_classifier(folder: ModelFolder) -> Classifier:
    scaling = _arrays(folder, _SCALING, [each.name for each in fields(Scaling)], np.float32)
    mixture = _arrays(folder, _MIXTURE, [each.name for each in fields(Mixture)], np.float64)
    positive = (scaling["spread"], mixture["weights"], np.linalg.eigvalsh(mixture["covariances"]))
    if any((values <= 0).any() for values in positive):
        raise ValueError("a spread, weight or covariance is not positive")
    return Classifier(Scaling(**scaling), Network(folder.file(_NETWORK)), Mixture(**mixture))


def _arrays(folder: ModelFolder, file: str, names: list[str], dtype: Any) -> dict[str, Array]:
    """Kernels check no bounds, so every shape is checked here."""
    arrays = folder.arrays(file)
    for name in names:
        array, shape = np.asarray(arrays.get(name, ())), _SHAPES[name]
        fits = array.ndim == len(shape) and all(
            size == wanted or (wanted is None and size > 0)
            for size, wanted in zip(array.shape, shape, strict=True)
        )
        if not (fits and array.dtype.kind == "f" and np.isfinite(array).all()):
            raise ValueError(f"`{name}` in {file} is missing, not finite or of the wrong shape")
    return {name: np.ascontiguousarray(arrays[name], dtype) for name in names}


def _check_examples(classifier: Classifier, examples: dict[str, Array]) -> None:
    given, stored = classifier.posteriors(examples["spectra"], np.inf), examples["posteriors"]
    if given.shape != stored.shape or not np.allclose(given, stored, rtol=0, atol=_EXAMPLE_TOLERANCE):
        raise ValueError("it does not reproduce its stored example outputs")


def _cause(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"`settings.{'.'.join(map(str, first['loc']))}` in its manifest: {first['msg']}"
