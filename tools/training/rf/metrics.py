"""The accuracy figures of an RF evaluation. Every interval is a 95% bootstrap by patient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.metrics import RATES, Estimate, auc_estimate, confusion, rate_estimate
from sonograde.models.rf.grading import (
    BENIGN,
    CANCER,
    GRADES,
    LOW_GRADE,
    CoreGrade,
    combine_with_mri,
)
from sonograde.models.rf.window import Measure
from sonograde.tools.training.rf.cores import MeasuredCore, cancer_length_mm

_BENIGN, _LOW, _HIGH = (0,), (1, 2), (3, 4, 5)
ENDPOINTS = {  # the positive ISUP grade groups, the negative ones, the score that ranks them, and a title
    "cancer": (_LOW + _HIGH, _BENIGN, "score", "Cancer against benign"),
    "low_against_benign": (_LOW, _BENIGN, "score", "GS ≤ 3+4 against benign"),
    "high_against_benign": (_HIGH, _BENIGN, "score", "GS ≥ 4+3 against benign"),
    "high_against_low": (_HIGH, _LOW, "aggressive_score", "GS ≥ 4+3 against GS ≤ 3+4"),
    "high_against_rest": (_HIGH, _BENIGN + _LOW, "aggressive_score", "GS ≥ 4+3 against all others"),
    "isup_2": ((2, *_HIGH), (0, 1), "aggressive_score", "ISUP 2 or more against all others"),
}
_SIZES_MM = {"under 10 mm": (0, 10), "10 to 20 mm": (10, 20), "20 mm or more": (20, math.inf)}
_CANCER_MM = {"under 2 mm": (0, 2), "2 to 4 mm": (2, 4), "4 mm or more": (4, math.inf)}
_MRI_RANK = {"low": -1.0, "intermediate": 0.0, "high": 2.0}


@dataclass(frozen=True, eq=False)
class ScoredCore:
    """A core with its grade by the model of its fold, and by each baseline."""

    core: MeasuredCore
    fold: int
    result: CoreGrade
    baselines: dict[str, CoreGrade]


class RfAccuracy:
    """Compares the grades of the model and of its baselines with pathology."""

    def __init__(self, scored: Sequence[ScoredCore], refused: Sequence[MeasuredCore], seed: int) -> None:
        """`refused` are the cores that had a window, and got no grade from the model."""
        self._cores, self._refused = [each.core for each in scored], refused
        self._rows, self._seed = [each.core.row for each in scored], seed
        self.truth = np.array([row.pathology.grade for row in self._rows])
        self._isup = np.array([row.pathology.isup for row in self._rows])
        self._patients = np.array([row.patient for row in self._rows])
        self.methods = {"model": [each.result for each in scored]} | {
            name: [each.baselines[name] for each in scored] for name in scored[0].baselines
        }

    def metrics(self) -> dict[str, Any]:
        """Compute the figures of metrics.json: overall, for each baseline, with MRI, and by subgroup."""
        own = self.methods["model"]
        baselines = {name: {"auc": self._aucs(results)} for name, results in self.methods.items()}
        if "paper" in baselines:
            baselines["paper"] |= self._calls(self.methods["paper"])
        return {
            **baselines.pop("model"),
            **self._calls(own),
            "baselines": baselines,
            "mri": self._with_mri(own),
            "by_size": self._subgroups(own, self._size_groups()),
            "by_cancer_mm": self._subgroups(own, self._cancer_groups()),
            "by_motion_mm": self._by_condition(own, "motion_mm", "{:.2f} to {:.2f} mm"),
            "by_snr_db": self._by_condition(own, "snr_db", "{:.1f} to {:.1f} dB"),
            "by_zone": self._subgroups(own, self._zone_groups()),
        }

    def endpoint(self, name: str, results: Sequence[CoreGrade]) -> tuple[Bools, Bools, Floats]:
        """Return, for every core, whether one of ENDPOINTS includes it, its truth, and its score."""
        positive, negative, score, _ = ENDPOINTS[name]
        scores = np.array([getattr(result, score) for result in results])
        return np.isin(self._isup, positive + negative), np.isin(self._isup, positive), scores

    def _auc(self, among: Bools, positive: Bools, scores: Floats) -> Estimate:
        return auc_estimate(positive[among], scores[among], self._patients[among], self._seed)

    def _aucs(self, results: Sequence[CoreGrade]) -> dict[str, Estimate]:
        return {name: self._auc(*self.endpoint(name, results)) for name in ENDPOINTS}

    def _calls(self, results: Sequence[CoreGrade]) -> dict[str, Any]:
        called = np.array([str(result.grade) for result in results])
        table = confusion(self.truth, called, (*GRADES, CANCER))[: len(GRADES)]
        counts = {"counts": table[:, :-1].tolist(), "called_cancer": table[:, -1].tolist()}
        return {
            "cancer_calls": self._rates(called, called != "None", RATES),
            "confusion": {"labels": GRADES, "rows": "pathology", "columns": "called", **counts},
        }

    def _rates(self, called: Array, among: Bools, names: Sequence[str]) -> dict[str, Estimate]:
        cancer, flagged = self.truth[among] != BENIGN, called[among] != BENIGN
        patients = self._patients[among]
        return {name: rate_estimate(name, cancer, flagged, patients, self._seed) for name in names}

    def _with_mri(self, results: Sequence[CoreGrade]) -> dict[str, Any] | None:
        """Compare ultrasound, MRI and the paper's MRI override, on the cores that have an MRI level.

        MRI alone calls cancer from `intermediate` up.
        """
        among = np.array([row.mri is not None for row in self._rows])
        if not among.any():
            return None
        levels = [row.mri or "intermediate" for row in self._rows]
        ranks = np.array([_MRI_RANK[level] for level in levels])
        grades = [str(result.grade) for result in results]
        calls = {
            "ultrasound": grades,
            "mri": [combine_with_mri(LOW_GRADE, level) for level in levels],
            "combined": list(map(combine_with_mri, grades, levels)),
        }
        found: dict[str, Any] = {
            method: self._rates(np.array(called), among, ("sensitivity", "specificity"))
            for method, called in calls.items()
        }
        for name in ("cancer", "high_against_rest", "isup_2"):
            _, positive, own = self.endpoint(name, results)
            for method, scores in zip(calls, (own, ranks, np.where(ranks == 0, own, ranks)), strict=True):
                found[method][f"auc_{name}"] = self._auc(among, positive, scores)
        return {"cores": int(among.sum()), **found}

    def _size_groups(self) -> dict[str, Bools]:
        """Group cores by lesion size. Benign cores without a size are the negatives of every group."""
        sizes = np.array([math.nan if row.size_mm is None else row.size_mm for row in self._rows])
        sizeless = (self.truth == BENIGN) & ~(sizes > 0)
        groups = {
            name: (low <= sizes) & (sizes < high) & ~sizeless for name, (low, high) in _SIZES_MM.items()
        }
        return {name: among | sizeless for name, among in groups.items() if among.any()}

    def _cancer_groups(self) -> dict[str, Bools]:
        """Group cores by their length of cancer. The benign cores are the negatives of every group."""
        lengths, benign = np.array([cancer_length_mm(row) for row in self._rows]), self.truth == BENIGN
        groups = {
            name: (low <= lengths) & (lengths < high) & ~benign for name, (low, high) in _CANCER_MM.items()
        }
        return {name: among | benign for name, among in groups.items() if among.any()}

    def _by_condition(self, results: Sequence[CoreGrade], measure: Measure, name: str) -> dict[str, Any]:
        """Compute figures for each third of the range of motion or noise, and count its refused cores."""
        scored, refused = (
            np.array([core.conditions[measure] for core in cores]) for cores in (self._cores, self._refused)
        )
        edges = np.quantile(np.append(scored, refused), np.linspace(0, 1, 4))
        found = {}
        for third, ends in enumerate(pairwise(edges)):
            among, others = (np.digitize(values, edges[1:-1]) == third for values in (scored, refused))
            if among.any() or others.any():
                [figures] = self._subgroups(results, {name: among}).values()
                found[name.format(*ends)] = figures | {"refused": int(others.sum())}
        return found

    def _zone_groups(self) -> dict[str, Bools]:
        zones = np.array([row.zone or "" for row in self._rows])
        return {zone: zones == zone for zone in sorted(set(zones.tolist()) - {""})}

    def _subgroups(self, results: Sequence[CoreGrade], groups: dict[str, Bools]) -> dict[str, Any]:
        found = {}
        for group, among in groups.items():
            counts = {"cores": int(among.sum()), "cancerous": int((self.truth[among] != BENIGN).sum())}
            aucs = {}
            for name in ("cancer", "high_against_low"):
                included, positive, scores = self.endpoint(name, results)
                aucs[f"auc_{name}"] = self._auc(included & among, positive, scores)
            called = np.array([str(result.grade) for result in results])
            found[group] = {**counts, **aucs, **self._rates(called, among, ("sensitivity", "specificity"))}
        return found
