"""Adds the risk model's probability to a grade. The record of findings knows which readings go together."""

from dataclasses import replace

from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.models.risk import RiskInputs, RiskModel, regression_for
from sonograde.streamer.method import check_scanner
from sonograde.streamer.results import Grade, Mri, Perfusion


def load_risk_model(folder: ModelFolder, scanner: str | None) -> RiskModel:
    """Return a folder's risk model, or raise InputError if it may not serve this scanner."""
    check_scanner(folder, scanner)
    model = RiskModel(folder)
    if not model.settings.beats_chance:
        raise InputError(
            "The risk model found ISUP 2 or more no better than chance in held-out patients, so it is not "
            "served. Leave out [risk], check the sheet, and train again with more patients."
        )
    return model


def with_risk(grade: Grade, mri: Mri | None, perfusion: Perfusion | None, model: RiskModel | None) -> Grade:
    """Return the grade with the risk that it gives together with an MRI level and a contrast reading.

    `model` is the one for the grade's own RF model. Only an `ok` grade has a risk. Contrast counts as missing
    unless its reading is final, as in training, and comes from the model that the risk was fitted to.
    """
    if model and grade.status == "ok" and grade.score is not None and grade.aggressive_score is not None:
        counts = perfusion and perfusion.final and perfusion.model == model.settings.scores_of.get("dce")
        contrast = perfusion.score if perfusion and counts else None
        core = RiskInputs((grade.score, grade.aggressive_score), contrast, mri)
        if regression := regression_for(model.settings.regressions, core):
            return replace(
                grade,
                risk=regression.risk(core),
                risk_sources=regression.uses,
                risk_model=model.identity,
                simulated=grade.simulated or model.simulated,
            )
    return grade if grade.risk is None else replace(grade, risk=None, risk_sources=None, risk_model=None)
