"""Temporal ultrasound: ROI spectra, the deep belief network and the Gleason rule."""
