"""A trained RF model, as the service uses it and as its folder holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder, pack_arrays
from sonograde.models.kernels.parallel import equal_shares, share_out
from sonograde.models.rf.baseband import Signal
from sonograde.models.rf.classifier import Classifier, Scaling, TissueMixture
from sonograde.models.rf.config import CONFIG, FEATURE_VERSION
from sonograde.models.rf.displacement import LEAST_SHARED_ROIS
from sonograde.models.rf.format_1 import migrate_settings
from sonograde.models.rf.grading import CORE_ROIS, LEAST_KNOWN, CoreGrade, Thresholds, grade_core
from sonograde.models.rf.limits import Limits, Refusal, refusal
from sonograde.models.rf.network import Network
from sonograde.models.rf.spectra_kernel import BINS, WINDOW
from sonograde.models.rf.window import Measure, Recipe

_NETWORK, _SCALING, _MIXTURE, _EXAMPLES = "network.onnx", "scaling.npz", "mixture.npz", "examples.npz"
_EXAMPLE_TOLERANCE = 2e-3
"""How far a stored probability may be missed. Other processors round differently, but by less."""
_SHAPES = {  # None stands for any size
    "blur": (BINS, BINS),
    "floor": (1,),
    "mean": (BINS,),
    "spread": (BINS,),
    "prototypes": (None, BINS),
    "centre": (None,),
    "axes": (None, 2),
    "weights": (4,),
    "means": (4, 2),
    "covariances": (4, 2, 2),
    "spectra": (None, BINS),
    "series": (None, WINDOW),
    "posteriors": (None, 4),
}


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class RfFeatures(_Section):
    """How the training spectra were made, and so how the live ones must be."""

    frame_rate_hz: Annotated[float, Field(gt=0)]
    signal: Signal
    recipe: Recipe
    window_frames: Literal[100] = 100
    roi_mm: Literal[1] = 1
    feature_version: int = FEATURE_VERSION
    config: dict[str, float] = asdict(CONFIG.features)
    """The values of `RfFeatureConfig` at training."""


class RfModelSettings(_Section):
    """A manifest's `settings`."""

    features: RfFeatures
    limits: Limits
    thresholds: Thresholds


@dataclass(frozen=True)
class Assessment:
    """What a model makes of one strip. It has a grade, or else a refusal."""

    core: CoreGrade | None
    """The counts and scores of the strip's ROIs. It is None if the window was refused as a whole."""
    refusal: Refusal | None


class RfModel:
    """A classifier with the features, limits and thresholds that it was trained with."""

    def __init__(self, folder: ModelFolder) -> None:
        """Raises InputError unless the folder is whole and reproduces its stored example outputs."""
        self.identity = folder.identity
        self.simulated = folder.manifest.simulated
        self.scanner = folder.manifest.scanner
        first_format = folder.manifest.format_version == 1
        try:
            given = migrate_settings(folder.manifest) if first_format else folder.manifest.settings
            settings = RfModelSettings.model_validate(given)
            _check_features(settings.features)
            self.classifier = _read_classifier(
                folder, {"floor": np.zeros(1, np.float32)} if first_format else {}
            )
            self.takes_series = self.classifier.network.takes == "series"
            names = ["spectra", "posteriors", *["series"] * self.takes_series]
            examples = _arrays(folder, _EXAMPLES, names, np.float32)
            _check_examples(self.classifier, examples)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder.path} is not a usable RF model: {_cause(error)}. Train the model again."
            ) from error
        self.features, self.limits, self.thresholds = settings.features, settings.limits, settings.thresholds
        self.examples = examples["spectra"]

    def posteriors(self, spectra: Floats, series: Floats | None = None) -> Floats:
        """Return (N, 4) float32 class probabilities of (N, 50) spectra, with NaN rows where an ROI is
        unknown or unfamiliar. A model that `takes_series` also needs those, (N, 100). Any thread may call
        this."""
        shares, limit = equal_shares(len(spectra), LEAST_SHARED_ROIS), self.thresholds.max_distance

        def classify(share: slice) -> Floats:
            own_series = None if series is None else series[share]
            return self.classifier.posteriors(spectra[share], limit, own_series)

        return np.concatenate(share_out(classify, shares))

    def assess(
        self, spectra: Floats, conditions: Sequence[Mapping[Measure, float]], series: Floats | None = None
    ) -> list[Assessment]:
        """Grade (strips, 20, 50) spectra of this model's recipe, each seen under its own conditions.

        `series` is (strips, 20, 100), for a model that `takes_series`.
        """
        series = series.reshape(-1, WINDOW) if self.takes_series and series is not None else None
        posteriors = self.posteriors(spectra.reshape(-1, BINS), series).reshape(len(spectra), CORE_ROIS, -1)
        assessments = []
        for own_spectra, own_posteriors, own_conditions in zip(spectra, posteriors, conditions, strict=True):
            without_echo = int(np.isnan(own_spectra[:, 0]).sum())
            # A shadow is named as such, although it breaks the limit on noise too.
            if without_echo <= CORE_ROIS - LEAST_KNOWN and (beyond := refusal(self.limits, own_conditions)):
                assessments.append(Assessment(None, beyond))
            else:
                core = grade_core(own_posteriors, self.thresholds)
                assessments.append(
                    Assessment(
                        core, None if core.grade else _too_many_unknown(core.counts["unknown"], without_echo)
                    )
                )
        return assessments


def _check_features(features: RfFeatures) -> None:
    """Raise ValueError if this release would compute other spectra than those that the model learned.

    A folder that pins nothing is older than the pins, and has the features of version 1.
    """
    version = features.feature_version if "feature_version" in features.model_fields_set else 1
    if version != FEATURE_VERSION:
        raise ValueError(
            f"it takes features of version {version}, and this Sonograde computes version {FEATURE_VERSION}"
        )
    current = asdict(CONFIG.features)
    for name, pinned in features.config.items():
        if pinned != current.get(name):
            here = f"uses {current[name]:g}" if name in current else "has no such setting"
            raise ValueError(f"it was trained with `{name}` at {pinned:g}, and this Sonograde {here}")


def _too_many_unknown(unknown: int, without_echo: int) -> Refusal:
    """Explain a strip with `unknown` ROIs, of which some have no echo and the rest are unfamiliar."""
    squares = f"of the {CORE_ROIS} squares on the needle's path are"
    if 2 * without_echo > unknown:
        advice = "Try another angle, or check the gain."
        return Refusal("bad_signal", f"{without_echo} {squares} shadowed, clipped or between lines. {advice}")
    return Refusal(
        "unfamiliar", f"{unknown - without_echo} {squares} unlike any that the model was trained on."
    )


def model_files(classifier: Classifier, examples: Floats, series: Floats | None = None) -> dict[str, bytes]:
    """Return a folder's data files. `examples` are (N, 50) known spectra, whose outputs each load checks.

    `series` are those of the same ROIs, if the network takes them.
    """
    stored = {"spectra": examples, "posteriors": classifier.posteriors(examples, np.inf, series)}
    return {
        _NETWORK: classifier.network.onnx_bytes,
        _SCALING: pack_arrays(asdict(classifier.scaling)),
        _MIXTURE: pack_arrays(asdict(classifier.mixture)),
        _EXAMPLES: pack_arrays(stored if series is None else stored | {"series": series}),
    }


def _read_classifier(folder: ModelFolder, implied: Mapping[str, Array]) -> Classifier:
    """`implied` holds the scaling's arrays that the folder's format does not store."""
    stored = [each.name for each in fields(Scaling) if each.name not in implied]
    scaling = {**_arrays(folder, _SCALING, stored, np.float32), **implied}
    mixture = _arrays(folder, _MIXTURE, [each.name for each in fields(TissueMixture)], np.float64)
    positive = (scaling["spread"], mixture["weights"], np.linalg.eigvalsh(mixture["covariances"]))
    if any((values <= 0).any() for values in positive):
        raise ValueError("a spread, weight or covariance is not positive")
    return Classifier(Scaling(**scaling), Network(folder.file(_NETWORK)), TissueMixture(**mixture))


def _arrays(folder: ModelFolder, file: str, names: list[str], dtype: Any) -> dict[str, Array]:
    """Return some of a file's arrays with their shapes checked, since kernels check no bounds."""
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
    given = classifier.posteriors(examples["spectra"], np.inf, examples.get("series"))
    stored = examples["posteriors"]
    if given.shape != stored.shape or not np.allclose(given, stored, rtol=0, atol=_EXAMPLE_TOLERANCE):
        raise ValueError("it does not reproduce its stored example outputs")


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"its manifest's `settings` lack {error}"
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"`settings.{'.'.join(map(str, first['loc']))}` in its manifest: {first['msg']}"
