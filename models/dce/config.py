"""The thresholds of the contrast method. A trained model stores those that its features depend on."""

from dataclasses import dataclass, fields

FEATURE_VERSION = 1
"""Raise this whenever a change to the code gives other parameter maps from the same frames. Models that were
trained with another version are then refused, and cached features are computed again."""


@dataclass(frozen=True)
class FeatureConfig:
    """The thresholds that decide the values in the parameter maps."""

    window_s: float = 120.0
    bin_s: float = 0.2
    grid_mm: float = 0.5
    blur_mm: float = 0.5
    smoothing_s: float = 1.0
    fall_db: float = 6.0
    after_peak_s: float = 20.0
    recirculation_db: float = 0.5
    arrival_db: float = 1.0
    min_rise_db: float = 3.0
    min_r2: float = 0.5
    ring_inner_mm: float = 1.0
    ring_outer_mm: float = 2.5
    coherence_hz: float = 0.5
    correlation_s: float = 35.0


CONFIG = FeatureConfig()


def feature_config() -> dict[str, float]:
    """Return the thresholds that the features depend on, by name, in a form that JSON can hold."""
    return {each.name: getattr(CONFIG, each.name) for each in fields(FeatureConfig)}
