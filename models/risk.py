"""One risk from RF, contrast and MRI: the probability that a core holds ISUP grade group 2 or more.

The model is a logistic regression on the log odds of the ultrasound scores, and on the MRI level. Any source
may be missing, and contrast often comes only after the needle. So each set of sources that a core may have
gets a regression of its own, as in the pattern submodels of Mercaldo and Blume (Biostatistics, 2020), and
nothing is imputed. A regression leaves out a source unless it helps on held-out patients, so a source that
is noise costs almost nothing.

The ultrasound scores that it is fitted to must come from models that never saw those patients. Their own
training cores would score too well, and the risk would then be overconfident.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.models.validation import SampleSet, patient_splits

RISK = "risk"
"""The `kind` of a risk model's folder, and its section of the site file."""
SIGNIFICANT_ISUP = 2
"""The least grade group of a clinically significant cancer."""
LEAST_PATIENTS = 3
"""A regression needs this many patients with a significant core, and as many with another."""

Source = Literal["rf", "contrast", "mri"]
Sources = tuple[Source, ...]
SOURCES: Sources = ("rf", "contrast", "mri")

_FEATURE_COUNTS = {"rf": 2, "contrast": 1, "mri": 2}
_SCORE_MARGIN = 0.01
"""Scores are kept this far from 0 and 1. A mixture's tails are too sure, and would dominate the log odds."""
_FOLDS = 5


@dataclass(frozen=True)
class RiskInputs:
    """What is known of one core. A source that is missing is None."""

    rf: tuple[float, float] | None = None
    """The grade's `score` and `aggressive_score`."""
    contrast: float | None = None
    """The `score` of the final contrast reading."""
    mri: str | None = None
    """`low`, `intermediate` or `high`."""

    def has(self, sources: Sources) -> bool:
        """Whether none of these sources is missing."""
        return all(getattr(self, source) is not None for source in sources)

    def features(self, sources: Sources) -> list[float]:
        """Return the regressors of these sources, which the core must have."""
        scores = [*(self.rf or ())] if "rf" in sources else []
        if "contrast" in sources and self.contrast is not None:
            scores.append(self.contrast)
        shares = [min(max(float(score), _SCORE_MARGIN), 1 - _SCORE_MARGIN) for score in scores]
        levels = [float(self.mri == "low"), float(self.mri == "high")] if "mri" in sources else []
        return [math.log(share / (1 - share)) for share in shares] + levels


class Regression(BaseModel):
    """The logistic regression for the cores that have some set of sources."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    given: Sources
    """The sources that a core must have."""
    uses: Sources
    """Those of them that the risk rests on."""
    weights: tuple[float, ...]
    """The weight of each of `RiskInputs.features`."""
    intercept: float

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        features = sum(_FEATURE_COUNTS[source] for source in set(self.uses))
        if not set(self.uses) <= set(self.given) or len(self.weights) != features:
            raise ValueError("a regression's weights do not fit its sources")
        return self

    def risk(self, core: RiskInputs) -> float:
        """Return the probability of a significant cancer in a core that has the `given` sources."""
        terms = zip(self.weights, core.features(self.uses), strict=True)
        log_odds = self.intercept + sum(weight * value for weight, value in terms)
        return (1 + math.tanh(log_odds / 2)) / 2  # the logistic function, in a form that cannot overflow


def regression_for(regressions: Sequence[Regression], core: RiskInputs) -> Regression | None:
    """Return the regression for the most of a core's sources, or None if there is none for any."""
    return next((each for each in regressions if core.has(each.given)), None)


def risks(regressions: Sequence[Regression], cores: Sequence[RiskInputs]) -> Floats:
    """Return each core's risk as (N,), with NaN where no regression takes its sources."""
    chosen = ((regression_for(regressions, core), core) for core in cores)
    return np.array([regression.risk(core) if regression else np.nan for regression, core in chosen])


def fit_risk(
    cores: Sequence[RiskInputs], significant: Bools, patients: Array, seed: int = 0
) -> tuple[Regression, ...]:
    """Fit a regression for each set of sources that enough patients have, and list the largest sets first.

    `significant` and `patients` are (N,). Of the subsets of each set, the one with the least log loss on
    held-out patients is used. Each is fitted to all the cores that have it, whatever else they have.

    >>> cores = [RiskInputs(mri=level) for level in ["low"] * 10 + ["high"] * 10]
    >>> fitted = fit_risk(cores, np.isin(np.arange(20), [0, *range(13, 20)]), patients=np.arange(20))
    >>> risks(fitted, [RiskInputs(mri="high", contrast=0.1), RiskInputs(contrast=0.1)]).round(1).tolist()
    [0.7, nan]
    """
    splits = patient_splits(SampleSet(patients, significant), _FOLDS, seed)
    fits: dict[Sources, tuple[tuple[float, ...], float]] = {}
    losses: dict[Sources, Floats] = {}
    regressions = []
    for given in (each for size in (1, 2, 3) for each in combinations(SOURCES, size)):
        have = np.array([core.has(given) for core in cores], bool)
        if min(len(set(patients[have & side])) for side in (significant, ~significant)) < LEAST_PATIENTS:
            continue
        features = np.zeros((len(cores), sum(_FEATURE_COUNTS[source] for source in given)))
        features[have] = [core.features(given) for core in cores if core.has(given)]
        log_odds = np.zeros(len(cores))
        for split in splits:
            training = split.training[have[split.training]]
            weights, intercept = _logistic_regression(features[training], significant[training])
            log_odds[split.test] = features[split.test] @ np.array(weights) + intercept
        losses[given] = np.logaddexp(0, np.where(significant, -log_odds, log_odds))
        fits[given] = _logistic_regression(features[have], significant[have])
        subsets = [each for each in fits if set(each) <= set(given)]
        uses = subsets[int(np.argmin([losses[each][have].sum() for each in subsets]))]
        regressions.append(Regression(given=given, uses=uses, weights=fits[uses][0], intercept=fits[uses][1]))
    return tuple(sorted(regressions, key=lambda each: -len(each.given)))


def _logistic_regression(features: Floats, significant: Bools) -> tuple[tuple[float, ...], float]:
    """Return the weights and intercept of a ridge regression, with a unit prior on standardised features."""
    from sklearn.linear_model import LogisticRegression  # `serve` starts without scikit-learn

    if significant.all() or not significant.any():  # one fold holds all of a class
        return (0.0,) * features.shape[1], math.log((significant.sum() + 1) / ((~significant).sum() + 1))
    mean, spread = features.mean(axis=0), features.std(axis=0).clip(0.1)
    fitted = LogisticRegression().fit((features - mean) / spread, significant)
    weights = fitted.coef_[0] / spread
    return tuple(weights.tolist()), float(fitted.intercept_[0] - weights @ mean)


class RiskSettings(BaseModel):
    """The `settings` in a risk model's manifest, which are the whole model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    regressions: tuple[Regression, ...]
    scores_of: Mapping[Literal["rf", "dce"], str]
    """The identity of each method's model whose scores it takes. Another model's would mean other risks."""
    beats_chance: bool
    """It found significant cancer better than chance in held-out patients."""


class RiskModel:
    """A trained risk model."""

    def __init__(self, folder: ModelFolder) -> None:
        """Raises InputError if the folder's manifest is damaged."""
        try:
            self.settings = RiskSettings.model_validate(folder.manifest.settings)
        except ValidationError as error:
            raise InputError(
                f"{folder.path} is not a usable risk model: {error.errors()[0]['msg']}. Train it again."
            ) from error
        self.folder, self.identity, self.simulated = folder, folder.identity, folder.manifest.simulated

    def check_sources(self, models: Mapping[str, ModelFolder]) -> None:
        """Raise InputError if any of these methods' models is not the one whose scores it was fitted to."""
        for name, identity in self.settings.scores_of.items():
            if name in models and models[name].identity != identity:
                raise InputError(
                    f"The risk model in {self.folder.path} takes the scores of {identity}, and [{name}] "
                    f"`model` is {models[name].identity}. Run `sonograde train risk` again."
                )
