"""Multiparametric contrast ultrasound: curves, their parameters and the classifier."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sonograde.models.dce.fit import fit_ldrw

__all__ = ["fit_ldrw"]


def __getattr__(name: str) -> Any:
    """numba takes a while to import, and most users of this package need only its tables."""
    if name == "fit_ldrw":
        from sonograde.models.dce.fit import fit_ldrw

        return fit_ldrw
    raise AttributeError(name)
