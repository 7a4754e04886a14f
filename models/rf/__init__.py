"""Temporal ultrasound: ROI spectra, the deep belief network and the Gleason rule."""

from sonograde.models.rf.spectra import roi_spectra

__all__ = ["roi_spectra"]
