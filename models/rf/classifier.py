"""An ROI's whole way from its spectrum to its posteriors."""

from dataclasses import dataclass

from sonograde.models.arrays import Floats
from sonograde.models.rf.mixture import Mixture
from sonograde.models.rf.network import Network
from sonograde.models.rf.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Classifier:
    scaling: Scaling
    network: Network
    mixture: Mixture

    def posteriors(self, spectra: Floats, max_distance: float) -> Floats:
        """(N, 50) to (N, 4) float32. A row is NaN if unknown, or `max_distance` from every prototype."""
        inputs, distances = self.scaling.apply(spectra)
        return self.mixture.posteriors(self.network.latent(inputs), distances < max_distance)

    def distances(self, spectra: Floats) -> Floats:
        return self.scaling.apply(spectra)[1]

    def eigen_points(self, spectra: Floats) -> Floats:
        """(N, 50) known spectra to (N, 2)."""
        return self.mixture.project(self.network.latent(self.scaling.apply(spectra)[0]))
