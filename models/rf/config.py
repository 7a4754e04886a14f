"""The thresholds of the RF method, each with its unit and the reason for its value.

`CONFIG.features` holds those that change an ROI's spectrum. A model stores them with `FEATURE_VERSION`, and
is refused by a release whose values differ. `CONFIG.hold` holds those that only decide which frames make up
a hold, so they can change without harm to a model.

What a model accepts (motion, noise, tissue) is not here: training measures it (`limits.py`). Settings of a
numerical solver or of the network's training stand beside the code that uses them.
"""

from dataclasses import dataclass

FEATURE_VERSION = 1
"""Raise this when a change to the code, and not to `RfFeatureConfig`, gives the same frames other spectra."""


@dataclass(frozen=True)
class RfFeatureConfig:
    """The thresholds that an ROI's spectrum depends on, in the order in which a frame meets them."""

    baseband_sample_mm: float = 0.06
    """Spacing of the baseband along a line. It samples a band of 6 MHz twice over, as interpolation needs."""
    max_line_spacing_mm: float = 0.4
    """Neighbouring lines are averaged in groups up to this wide, which is about the width of a speckle.
    Leaving lines out would alias finer detail, such as a difference between odd and even lines."""
    iq_carrier_cycles_per_mm: float = 2 * 6.5 / 1.54
    """I/Q does not state its carrier, so its phase is read as that of a 6.5 MHz echo at 1540 m/s."""
    picture_carrier_cycles_per_mm: float = 2.5
    """Centre of the band in which the speckle of a B-mode picture is read, if its pixels are fine enough."""

    search_mm: float = 1.0
    """Largest axial shift between two frames that registration looks for. A resting hand moves far less."""
    key_interval_s: float = 1.25
    """Time between key frames, with which later frames are compared to reveal a slow change of plane."""
    key_frames: int = 12
    """Number of key frames kept. They reach back 15 s, about as far as a grade pools its windows."""
    trusted_key_share: float = 0.5
    """A key frame that keeps this share of the usual correlation corrects the probe's position, because the
    sum of frame-to-frame steps falls short across coarse lines."""

    cell_mm: float = 0.5
    """Axial size of the cells in which displacement is measured: two for each side of an ROI."""
    rf_smoothing_mm: float = 0.25
    """Standard deviation of the Gaussian over which a cell of RF or I/Q is measured. It is half a cell."""
    picture_smoothing_mm: float = 0.5
    """The same for B-mode pictures, which hold less information in each millimetre."""
    max_blank_share: float = 0.1
    """A cell with more black around it is left out: the edge of a picture's fan never moves."""
    lattice_mm: float = 1.3
    """Least spacing of the cells to which the shared motion is fitted. Nearer cells add little."""
    max_lattice_cells: int = 256
    """About the most of those cells, which bounds the time that the fit takes on a large image."""

    rate_tolerance: float = 0.02
    """Frames within this share of the site's rate are not resampled: no bin then moves by more than one."""
    max_bridged_frames: int = 2
    """Most lost frames in one window that are interpolated. One more restarts the hold."""

    wall_filter_hz: float = 0.65
    """Slower motion is dropped. It lies between the second harmonic of breathing and the slowest heart."""
    pulse_band_hz: float = 4.0
    """The heartbeat's waveform is looked for up to this frequency, which takes in its first harmonics."""
    hand_penalty: float = 0.001
    """Ridge penalty (no unit) on the tilt of the hand's motion. It is small, since a hand tilts freely."""
    pulse_penalty: float = 0.05
    """The same for the pulse. It is larger, so that a lesion at the image's edge cannot tilt the field."""
    stiff_tissue_factor: float = 3.5
    """Stiff tissue pulses less. So a squared error counts this many times against a cell that pulses less
    than the fit, and a large lesion loses its weight before the tissue around it does."""
    liveliest_share: float = 0.15
    """Share of the image's area whose pulse defines `excess_pulse_um`. A lesion that leaves less than this
    to other tissue is not noticed."""
    clutter_um2: float = 10.0
    """The clutter filter halves clutter of this variance. The pulse has about forty times as much."""

    max_incoherence: float = 0.5
    """A cell with more (1 less the correlation) holds more noise than echo. Noise alone gives about 0.6."""
    max_roi_clipped_share: float = 0.03
    """An ROI with a larger share of clipped samples is unknown, since clipping distorts the phase."""
    shadow_db: float = -20.0
    """An ROI is in a shadow if its power is this far under the upper quartile at its depth. A shadow on
    half of the lines leaves that quartile alone."""

    max_pooled_windows: int = 200
    """Older windows then fade, so that a grade rests on about the last 15 s at 20 frames a second."""
    windows_per_renewal: int = 50
    """Neighbouring windows share nearly all their frames. So the pooled spectra that are graded are renewed
    when half of the frames are new, Welch's usual overlap, and a grade near a threshold does not flicker."""
    same_place_mm: float = 1.5
    """A strip that lies further from where its windows were pooled shows other tissue, and starts again."""


@dataclass(frozen=True)
class HoldConfig:
    """The thresholds that decide whether a frame is usable, and whether it continues the hold."""

    max_frame_clipped_share: float = 0.1
    """A frame with a larger share of clipped samples is saturated, and no part of it is trusted."""
    no_contact_db: float = -15.0
    """A frame that cannot be followed, and is this far under the last echo that could, holds only noise."""
    longest_sweep_s: float = 3.0
    """A moving probe shows some speckle twice within this time. Noise never does."""
    longest_gap_s: float = 5.0
    """A longer gap restarts the hold. Among its first frames it would pass for a very slow scanner."""

    min_correlation: float = 0.1
    """Least correlation of two successive frames' speckle. Tissue under a resting hand gives 0.25 or more."""
    min_step_share: float = 0.5
    """A frame that keeps less than this share of the usual correlation with the last shows other tissue."""
    min_key_share: float = 0.2
    """The same for a key frame. A beam that is 1.2 mm thick falls to it about 1 mm out of the plane."""
    max_travel_mm: float = 2.5
    """Longest distance in the plane from a key frame. Beyond it the probe has moved to other tissue."""
    averaging_rate: float = 0.1
    """Weight of the newest frame in the usual correlation and residual, which so span about ten frames."""

    hand_speed_mm_s: float = 1.5
    """Speed of the fastest resting hand."""
    jolt_mm: float = 0.1
    """An axial step that is this much longer than such a hand could make is a jolt."""
    needle_factor: float = 4.0
    """A block has changed if its residual, which motion does not explain, is this many times the usual."""
    needle_floor: float = 0.02
    """Share of a block's energy that interpolation alone may leave. It is added to the usual residual."""
    needle_mm2: float = 6.0
    """Least connected area that a needle changes. Noise and bright spots change only scattered blocks."""
    max_needle_share: float = 0.2
    """A needle changes less than this share of the image. A faster hand or a lost frame changes more."""
    calm_s: float = 0.4
    """A firing follows this long without a restart. A jolt counts as one only if as long a calm follows."""

    show_moving_s: float = 0.25
    """The status stays `moving` for this long after a restart, so that the operator can read it."""
    still_mm: float = 0.05
    """Motion up to this is no more than the pulse, so the spectrum that is shown needs no alignment."""


@dataclass(frozen=True)
class RfConfig:
    """All thresholds of the RF method."""

    features: RfFeatureConfig = RfFeatureConfig()
    hold: HoldConfig = HoldConfig()


CONFIG = RfConfig()
