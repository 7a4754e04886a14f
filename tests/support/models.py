"""Model folders with a changed manifest."""

from dataclasses import replace
from pathlib import Path

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


def telling(model, tells):
    settings = model.manifest.settings
    changed = settings | {"thresholds": settings["thresholds"] | {"tells": tells}}
    return replace(model, manifest=model.manifest.model_copy(update={"settings": changed}))
