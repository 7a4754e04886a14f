"""Reads a model folder for use from Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sonograde.adapters.site import PHANTOM
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, ModelFolder, read_folder
from sonograde.models.rf.spectra_kernel import BINS, WINDOW
from sonograde.streamer.built_in import METHODS


class Model:
    """A trained model that has passed its checks. `analyze` takes it, and it can score arrays itself."""

    def __init__(self, folder: ModelFolder) -> None:
        manifest = folder.manifest
        self.folder = folder
        self.kind: str = manifest.kind
        """The method that it is for, such as `rf` or `dce`."""
        self.identity: str = folder.identity
        """The name that its results carry."""
        self.scanner: str = manifest.scanner
        """The only scanner that it serves."""
        self.simulated: bool = manifest.simulated
        """Whether it was trained on simulated data, and so says nothing about a patient."""
        self.settings: Mapping[str, Any] = manifest.settings
        self.provenance: Mapping[str, Any] = manifest.provenance
        self.held_out: Mapping[str, Any] = manifest.held_out
        """Its accuracy on patients that it was not fitted to."""
        self._loaded: Any = next(
            (each.load_model(folder) for each in METHODS if each.name == self.kind), None
        )

    def classify_rois(self, spectra: ArrayLike, series: ArrayLike | None = None) -> Floats:
        """Return an RF model's (N, 4) probabilities of benign, other, G3 and G4, for (N, 50) ROI spectra.

        The spectra must be of the model's own recipe, as `measure` writes them to rois.csv. A network that
        takes time series needs those too, (N, 100). A row is NaN where the ROI is unknown or unfamiliar.
        """
        self._require("rf")
        given = np.array(spectra, np.float32, order="C")
        if given.ndim != 2 or given.shape[1] != BINS:
            raise InputError(f"`spectra` must be (ROIs, {BINS}), and is {given.shape}.")
        in_time = np.array(series, np.float32, order="C") if self._loaded.takes_series else None
        if in_time is not None and in_time.shape != (len(given), WINDOW):
            raise InputError(f"This model's network also needs `series`, as ({len(given)}, {WINDOW}).")
        posteriors: Floats = self._loaded.posteriors(given, in_time)
        return posteriors

    def classify_pixels(self, parameters: Mapping[str, ArrayLike]) -> tuple[Floats, Floats]:
        """Return a contrast model's malignancy and confidence, for arrays of one shape by parameter's name.

        NaN is unknown. The map `dce.malignancy` also leaves out pixels whose fit was too uncertain.
        """
        self._require("dce")
        names = self._loaded.parameters
        given = {name: np.asarray(parameters[name], float) for name in names if name in parameters}
        if len(given) < len(names) or len({each.shape for each in given.values()}) > 1:
            raise InputError(f"This model needs an array of one shape for each of {', '.join(names)}.")
        malignancy, confidence = self._loaded.classify(given)
        return malignancy, confidence

    def __repr__(self) -> str:
        return f"<Model {self.identity} for the scanner {self.scanner!r}{', simulated' * self.simulated}>"

    def _require(self, kind: str) -> None:
        if self.kind != kind:
            raise InputError(f"{self.identity} is a model for [{self.kind}], not for [{kind}].")


def load_model(path: str | PathLike[str]) -> Model:
    """Read and check a model folder. `phantom:rf` and `phantom:dce` name the built-in models."""
    built_in = isinstance(path, str) and path.startswith(PHANTOM)
    return Model(read_folder(PHANTOM_MODELS / str(path).removeprefix(PHANTOM) if built_in else Path(path)))
