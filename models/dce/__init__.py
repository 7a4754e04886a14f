"""Multiparametric contrast ultrasound, after Wildeboer et al., European Radiology 27 (2017).

`parameter_maps` takes a cine to its maps, and its module, `pipeline`, is the place to start reading. A frame
passes through these modules in order:

    screen, fan      the contrast panel is cut out and averaged into cells, and the tissue is told from text
    frames           repeats and flashes are left out, and the rest are averaged into bins of time
    imaging_plane    each bin is registered (registration), and the wash-in is detected (arrival)
    bolus            the bins are collected until the bolus has passed
    analysis         each cell's curve (cine, grey_scale) is fitted (plane_fit, curves, fit) and compared
                     with its neighbours (similarity), which gives the maps (parameters, perfusion)
    targets          a target is read from its cells, and is scored (model, classifier, uncertainty)
    regions          the curves of a region's cells are averaged, and the mean is fitted

Training uses `pixels`, `search`, `folds`, `exclusion` and `training`. The thresholds are in `config`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sonograde.models.dce.fit import fit_ldrw
    from sonograde.models.dce.pipeline import parameter_maps

__all__ = ["fit_ldrw", "parameter_maps"]
_MODULES = {"fit_ldrw": "fit", "parameter_maps": "pipeline"}


def __getattr__(name: str) -> Any:
    """Import a function on first use. numba is slow to import, and many callers need only the tables."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
