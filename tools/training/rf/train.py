"""`train rf`."""

from collections import Counter

from sonograde.models.rf.grading import GRADES
from sonograde.tools.reports.page import number, percent
from sonograde.tools.training.outcome import Trained
from sonograde.tools.training.rf.cores import measure, read_rows, require_enough, trainable
from sonograde.tools.training.rf.fitting import UNPROVEN, Fitted, Order, fit_models
from sonograde.tools.training.study import Study


def train(study: Study, *, paper: bool = False, include_flagged: bool = False) -> Trained:
    """Rows whose `split` is `test` are not even read."""
    rows = [row for row in read_rows(study) if row.split != "test"]
    require_enough(rows, "cores")
    cores = trainable(measure(study, rows).measured, include_flagged)
    require_enough((core.row for core in cores), "usable cores")
    [fitted] = fit_models([Order(cores, paper)], study.seed)
    counts, patients = (
        Counter(core.row.pathology.grade for core in cores),
        {core.row.patient for core in cores},
    )
    provenance = {
        "recipe": "paper" if paper else "default",
        "patients": len(patients),
        "cores": len(cores),
        "cores_by_grade": {grade: counts[grade] for grade in GRADES},
        "cores_left_out": len(rows) - len(cores),
        "flagged_windows_included": include_flagged,
        "mixture_kept_its_meaning": fitted.meaningful,
    }
    manifest = study.manifest("rf", fitted.settings.model_dump(), provenance, fitted.held_out)
    trained = f"Trained on {len(cores)} cores of {len(patients)} patients; {len(rows) - len(cores)} left out."
    simulated = ["The data is simulated: this is no clinical evidence."] * study.simulated
    return Trained(manifest, fitted.files, [trained, *_verdict(fitted), *simulated])


def _verdict(fitted: Fitted) -> list[str]:
    figures, least_count = fitted.held_out, fitted.settings.thresholds.least_count
    lines = [
        f"On held-out patients: AUC {number(figures['auc_cancer'])} for cancer, "
        f"{number(figures['auc_high_against_low'])} for high against low grade.",
        f"{least_count} of 20 ROIs make a core cancerous: sensitivity {percent(figures['sensitivity'])}, "
        f"specificity {percent(figures['specificity'])}. `sonograde evaluate` gives unbiased figures.",
        f"It grades holds with up to {fitted.settings.limits['motion_mm'][1]:.2f} mm of motion, and an "
        f"echo at least {fitted.settings.limits['snr_db'][0]:.0f} dB over the noise.",
    ]
    if not fitted.meaningful:
        lines.append(
            "EM lost the meaning of the mixture's components, so the model keeps their starting values."
        )
    if unproven := UNPROVEN.get(fitted.settings.thresholds.tells):
        lines.append(f"WARNING: {unproven}")
    return lines
