"""Temporal ultrasound (Azizi et al. 2016): from a few seconds of RF frames to a Gleason grade.

Start at `pipeline.grade_frames`. A frame goes through `layout`, `hold` (which calls `signal_checks`,
`tracking` and `resampling`), `window` (which calls `displacement` or `spectra`), `assessment`,
`classifier` and `grading`. `config` holds the thresholds, `training` makes a classifier, and `model` reads
one from its folder.
"""

from sonograde.models.rf.spectra import roi_spectra

__all__ = ["roi_spectra"]
