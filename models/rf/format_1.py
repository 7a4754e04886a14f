"""The settings of a model folder of format version 1, in today's terms.

Such a model takes spectra of unaligned samples, and was trained on holds with no more motion than a steady
drift. Its manifest states that drift alone, so the other limits are those of the holds that version 1 let in.
"""

import math
from collections.abc import Mapping
from typing import Any

from sonograde.models.folder import Manifest
from sonograde.models.metrics import CHANCE, LEAST_RIGHT

_PULSE_MM = 0.04
"""The drift of version 1 left out the pulse at the window's two ends, and `motion_mm` does not."""
_STEADY_HOLD = {
    "wobble_um": (None, 3.1),
    "jump_um": (None, 12.0),
    "decorrelation": (None, 0.03),
    "gain_change_db": (None, 0.8),
}
_SIMULATED_SNR_DB = 25.0
"""The one level of noise in the simulator of version 1 gives 29 dB or more. At 23 dB its models err."""


def migrate_settings(manifest: Manifest) -> dict[str, Any]:
    """Return a format 1 manifest's `settings` as `RfModelSettings` takes them. Raises KeyError or
    TypeError if the manifest lacks what version 1 wrote."""
    features, thresholds = dict(manifest.settings["features"]), dict(manifest.settings["thresholds"])
    limits: dict[str, Any] = {"motion_mm": (None, features.pop("max_drift_mm") + _PULSE_MM), **_STEADY_HOLD}
    if manifest.simulated:
        limits["snr_db"] = (_SIMULATED_SNR_DB, None)
    features["signal"] = "iq" if features.pop("iq") else "real"
    features["recipe"] = "drift_removed" if features.pop("remove_drift") else "plain"
    # The paper's recipe was said to tell the grades apart without any test.
    if "tells" not in thresholds or manifest.provenance.get("recipe") == "paper":
        thresholds["tells"] = _tells(manifest.held_out, manifest.provenance)
    return {
        "features": features,
        "limits": limits,
        "thresholds": thresholds | {"high_grade_share": 0.5, "grade_margin": 0},
    }


def _tells(held_out: Mapping[str, Any], provenance: Mapping[str, Any]) -> str:
    """Return `Thresholds.tells` from the held-out figures, by the normal approximation of the Mann-Whitney
    test."""
    patients, cores = provenance.get("patients") or 0, provenance.get("cores_by_grade") or {}
    benign, low, high = (cores.get(grade, 0) for grade in ("benign", "GS<=3+4", "GS>=4+3"))

    def shown(auc: float | None, *sides: int) -> bool:
        """A patient's cores are alike, so a side counts for no more than half of the patients."""
        first, second = (min(side, patients / 2) for side in sides)
        if auc is None or min(first, second) < 3:
            return False
        z = (auc - 0.5) / math.sqrt((first + second + 1) / (12 * first * second))
        return auc >= LEAST_RIGHT and math.erfc(z / math.sqrt(2)) / 2 <= CHANCE

    right = ((held_out.get("sensitivity") or 0) + (held_out.get("specificity") or 0)) / 2
    if right < LEAST_RIGHT or not shown(held_out.get("auc_cancer"), benign, low + high):
        return "nothing"
    return "grades" if shown(held_out.get("auc_high_against_low"), low, high) else "cancer"
