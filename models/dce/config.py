"""The thresholds of the contrast method, each with its unit and the reason for its value.

`CONFIG` holds them all. Those of `DceFeatureConfig` decide the values in the maps, so a trained model
stores them and is refused if this release's differ. A value is our own choice unless it says "paper", which
is Wildeboer et al., European Radiology 27 (2017). A cell is a square of about `grid_mm`, and a bin is the
mean of the frames in `bin_s`.
"""

from dataclasses import dataclass, fields

FEATURE_VERSION = 1
"""Raise this whenever a change to the code gives other parameter maps from the same frames. Models that were
trained with another version are then refused, and cached features are computed again."""


@dataclass(frozen=True)
class DceFeatureConfig:
    """The thresholds that decide the values in the parameter maps."""

    # Sampling
    window_s: float = 120.0
    """A bolus is followed for this long after its injection, as in the paper."""
    min_after_arrival_s: float = 90.0
    """Contrast that arrives late is still followed for this long, so that its wash-out is seen."""
    bin_s: float = 0.2
    """Frames are averaged over this time, so that every frame rate from 5 Hz gives the same curves."""
    grid_mm: float = 0.5
    """Pixels are averaged into cells of about this side, which is near a contrast picture's resolution."""
    blur_mm: float = 0.5
    """The σ of the Gaussian in space. It lowers the speckle, and is less than the similarity ring's hole."""
    refresh_s: float = 0.5
    """A running bolus is examined this often, for new provisional maps and to see if it has passed."""
    fan_change_levels: int = 3
    """A pixel that changes by this many grey levels shows tissue. Less may be noise on still text."""

    # Frame screening (frames.py)
    repeat_changed_share: float = 0.01
    """A frame in which fewer cells change is a repeat. A clock on a frozen picture changes fewer."""
    repeat_change_ratio: float = 0.25
    """In a bolus, a frame that changes by less than this share of the recent frames' change is a repeat.
    Bubbles never hold so still, so what is left is a frame grabber's noise."""
    speckle_opposed_share: float = 0.15
    """A picture has speckle if this share of its changing cells moves against its neighbour."""
    min_fan_share: float = 0.2
    """The fan is taken to fill at least this share of the panel, so a few cells cannot make a flash."""
    flash_db: float = 4.0
    """A jump of the mean level by this much between two frames is a flash or a blackout."""
    wash_in_acceleration_db_s2: float = 100.0
    """The steepest start of a wash-in. It is added to `flash_db`, so that slow scanners lose no frames."""
    passage_acceleration_db_s2: float = 5.0
    """The same allowance for the rest of a bolus, which bends far less."""
    washed_in_db: float = 6.0
    """The steep start of a wash-in is over once the mean level has risen this far."""
    washed_in_memory_s: float = 60.0
    """That rise is forgotten with this time constant, so that the next bolus may start steeply too."""
    max_flash_s: float = 2.0
    """A jump that lasts longer is a change of gain, which the fit of the plane undoes."""
    max_gain_step_db: float = 12.0
    """In a bolus, a larger jump is lost contact or another mode, and is left out however long it lasts."""
    flash_recovery_db: float = 2.0
    """A flash is over when the mean level is back within this of its earlier value."""

    # The screen's grey scale (grey_scale.py)
    edge_memory_bins: int = 10
    """A cell's difference from its patch is averaged over this many bins, so that speckle drops out."""
    max_edge_levels: float = 12.0
    """A patch whose cells stay further apart holds an edge or text. It is not counted, because its black
    pixels would be taken for clipped speckle."""
    max_saturated_share: float = 0.6
    """Where more of the speckle than this is white, too little of it is left to tell the level."""
    min_luma_slope: float = 0.08
    """Clipping is taken to leave this share of the palette's slope, which bounds the gain in noise."""
    max_censored_sd: float = 2.0
    """Levels are recovered up to this many speckle standard deviations beyond black or white."""
    max_smear_levels: int = 4
    """Compression is allowed to have moved a clipped pixel inwards by at most this many levels."""
    speckle_tail_levels: int = 9
    """A pixel this far from its patch's mean is in the speckle's tail, which thins out unless it clips."""
    clip_count_ratio: float = 1.5
    """A level is a clip limit if the tail is this many times more frequent there than just inside it."""
    min_clip_pixels: int = 50
    """A clip limit needs this many pixels, because fewer could gather at one level by chance."""
    max_beyond_clip_share: float = 0.05
    """This share of a clip limit's count may lie beyond it, as compression leaves some there."""
    min_tint_ratio: float = 1.03
    """The brightest channel over the luma, in a tinted picture. Less is a frame grabber's noise on grey."""
    palette_pixel_share: float = 0.99
    """A palette is intact if 256 colours cover this share of the pixels. Compression makes many more."""
    min_palette_step: float = 1.3
    """Neighbours in an intact palette differ by this much, summed over the channels. Noise gives less."""
    max_palette_step: float = 4.5
    """Neighbours that differ by more than this show that entries of the palette are missing."""
    min_speckle_levels: float = 2.0
    """Weaker speckle neither visits every entry of a palette nor shows the clip limits."""
    palette_relative_sd: float = 0.03
    """The uncertainty of the dB scale with an intact palette, in which a few entries may be unseen."""
    max_scale_relative_sd: float = 0.15
    """The greatest uncertainty of the dB scale, which is that of a strong tint after compression."""
    single_hue_tolerance: float = 0.1
    """A tint whose brightest channel keeps its ratio to the luma within this share is a plain scaling."""
    rainbow_colour_jump: int = 90
    """Colours of one luma that differ by this, summed over the channels, are not one tint with noise."""
    rainbow_pixel_share: float = 0.2
    """A picture with more of such pixels has a rainbow colour map. Coloured labels cover less."""

    # Registration (registration.py, imaging_plane.py)
    plane_tolerance_mm: float = 2.0
    """A pose that moves a corner of the picture further, other than by a slide, shows other tissue."""
    max_slide_mm: float = 10.0
    """A slide within the plane is undone up to this. Beyond it, too much of the picture is new."""
    min_pattern_levels: float = 0.3
    """A pattern whose root mean square is under this many grey levels is only rounding."""
    pixels_per_sample: float = 3.0
    """Neighbouring pixels of a pattern share their speckle, so this many count as one sample."""
    chance_chi2: float = 20.0
    """A match needs this χ², which the best of all shifts seldom reaches on pure speckle."""
    max_match_samples: float = 100.0
    """No picture counts as more samples than this, because tissue deforms as well as moves."""
    min_unexplained_share: float = 0.03
    """This share of a pattern's variance is taken as unexplained, because contrast keeps changing it."""
    max_match_variance_cells2: float = 1.0
    """A vaguer match may be a front of contrast, and many of those would add up to a false drift."""
    step_variance_cells2: float = 4.0
    """The prior on the motion from one bin to the next. Deep breathing gives about 1 mm."""
    recent_template_bins: int = 5
    """The memory of the template that follows the changing contrast."""
    lasting_template_bins: int = 60
    """The memory of the template that keeps the recent one from drifting."""
    drift_smoothing_bins: int = 8
    """Two running means of this length in a row leave a quarter of the respiratory motion."""
    lasting_concordance: float = 0.8
    """A pattern belongs to the tissue, and not to a front, if its two templates agree this well."""
    lasting_variance_cells2: float = 0.25
    """Such a pattern must also be located this precisely before its drift is believed."""
    min_pattern_correlation: float = 0.35
    """A plane whose bins correlate less has too little pattern for its loss to be noticed."""
    bmode_lost_ratio: float = 0.7
    """The plane is lost when the B-mode panel's correlation falls to this share of the usual."""
    contrast_lost_ratio: float = 0.6
    """The same for a contrast pattern. It is lower because that pattern also changes by itself."""
    leaving_departure: float = 0.2
    """Bins that lead up to a lost plane are left out from this departure on, where 1 is lost."""
    sudden_change_ratio: float = 1.25
    """A contrast pattern also fades, so it counts as replaced only if its change grew this much at once."""
    zoom_suspect_ratio: float = 0.9
    """A correlation that falls to this share of the usual is tested for a zoom, which is costly."""
    zoom_correlation_ratio: float = 1.15
    """Undoing a zoom must raise the correlation by this factor, which resampling alone does not."""
    zoom_chi2: float = 30.0
    """It must also gain this χ², which the best of all trial zooms seldom does by chance."""
    zoom_bins: int = 8
    """This many bins are averaged to look for a small zoom. Over more, the contrast changes too much."""
    min_breath_s: float = 2.0
    """The shortest respiratory period that is looked for: 30 breaths a minute."""
    max_breath_s: float = 8.0
    """The longest respiratory period that is looked for. Slower motion is drift."""
    breath_memory_s: float = 7.0
    """Respiration keeps its phase for about this long, which is one or two breaths."""
    jerk_s: float = 0.5
    """The time scale of quick departures from the respiratory rhythm, which span a few bins."""
    jerk_share: float = 0.3
    """The amplitude of those departures as a share of the rhythm's, since a breath is no sine wave."""
    drift_s: float = 4.0
    """The time scale of the probe's drift, which is long enough to leave respiration out."""
    drift_sd_cells: float = 4.0
    """The prior standard deviation of that drift: about 2 mm, for a probe held by hand."""
    min_respiration_cells: float = 0.25
    """Smaller respiratory motion changes no curve, and is not undone."""
    min_drift_cells: float = 2.0
    """A smaller drift may be the contrast's own travel, and is not undone."""
    template_s: float = 1.5
    """The σ of the weights with which a bin's neighbours make its template, once the bolus has passed."""
    bmode_bins: int = 15
    """The B-mode level is the mean of this many bins before the bolus, which span about one breath."""

    # Arrival and timing (arrival.py). Some spans are not whole bins, so that rounding cannot decide them.
    history_s: float = 20.05
    """This much is held before a wash-in is noticed, so that even a slow one keeps its baseline."""
    wash_in_block_share: float = 0.01
    """A wash-in needs this share of the blocks to have risen. The first tissue to enhance may be small."""
    wash_in_s: float = 1.05
    """Those blocks must have stayed risen for this long, which speckle does not."""
    step_share: float = 0.85
    """A rise that makes this share of its height within `step_s` is a change of gain or of overlay."""
    step_s: float = 0.55
    """No wash-in is completed in so short a time."""
    min_baseline_s: float = 0.8
    """The bins before the contrast must last this long to be averaged into a baseline."""
    baseline_check_db: float = 2.0
    """They must also last as long as the next rise by this much takes, or the rise had already begun."""
    rest_s: int = 4
    """The plane is at rest if its level stays constant for this many seconds, which is about a breath."""
    rest_db: float = 0.5
    """At rest the plane's mean keeps within this, which is half of `arrival_db`."""
    max_rest_block_db: float = 3.0
    """At rest nearly all blocks keep within this, however much speckle and respiration move them."""
    baseline_s: int = 5
    """The baseline is at most this long, so that it lies close to the bolus."""
    arrival_db: float = 1.0
    """Times count from when the plane's mean curve passes this, since the injection may be unmarked."""
    max_arrival_gap_s: float = 3.5
    """If the arrival fell in a longer gap, it is too vague for times to be counted from it."""
    wash_out_db: float = 1.0
    """The plane has begun to wash out once it has fallen this far from its peak, which noise does not."""
    second_pass_wait_s: float = 30.0
    """The analysis waits this long after the plane's peak, so that a second pass can be fitted."""
    placement_s: float = 20.0
    """Maps lie where the tissue lay on average in this long after the arrival: several breaths."""

    # Time-intensity curves (cine.py, curves.py)
    calcification_db: float = 10.0
    """A calcification's baseline is this far above the fan's median. Tissue is dark in contrast mode."""
    calcification_contrast_db: float = 7.0
    """It is also this far above its surroundings, which a broad bright region is not."""
    calcification_surround_mm: float = 3.0
    """The σ of those surroundings, which is larger than a calcification."""
    min_survival: float = 0.5
    """Bins in which a burst has left a smaller share of the bubbles are gaps, and are not corrected."""
    min_first_pass_share: float = 0.1
    """Removing the second pass leaves at least this share of a level, which keeps its logarithm stable."""
    second_pass_margin: float = 0.04
    """This share of a level is always left to the first pass. A fainter second pass is extrapolated from
    the later curve, and removing it did more harm than leaving it in."""
    smoothing_s: float = 1.0
    """The σ of the Gaussian in time for the curves that decide where a fit ends, so that speckle cannot."""
    min_rise_db: float = 3.0
    """Tissue that never rises this far above its baseline has too little contrast for any parameter."""
    fall_db: float = 6.0
    """A fit ends when its curve has fallen this far from the peak. Later, recirculation dominates."""
    after_peak_s: float = 20.0
    """A fit ends this long after its peak at the latest, for the same reason."""
    shortest_fall_s: float = 6.0
    """Recirculation ends no fit sooner than this after its peak, because a shorter fit cannot fix κ."""
    recirculation_db: float = 0.5
    """A fit also ends at a trough from which the plane rises by this much, as that is a second pass."""

    # The fit of the plane (plane_fit.py, analysis.py)
    surveyed_cells: int = 400
    """This many cells stand for the plane, in timing its arrival and in choosing curves for its fit."""
    plane_curves: int = 48
    """This many curves are fitted together. The fit's cost grows with their number."""
    max_plane_points: int = 200
    """Those curves are averaged down to at most this many points, also to bound the cost."""
    min_curves: int = 6
    """A plane in which fewer curves wash in and out has shown no bolus."""
    uniform_variance_ratio: float = 1.3
    """Neighbouring curves are of one tissue if their variance is within this factor of the median."""
    uniform_margin_db: float = 0.1
    """They may also differ by this much, so that a picture without noise keeps its curves."""
    rough_fit_s: float = 8.0
    """A curve's starting fit ends this long after its peak, before a second pass has bent it far."""
    second_pass_chi2: float = 20.0
    """A second pass must lower χ² by this. It is less than for other terms, as every patient has one."""
    disturbance_chi2: float = 45.0
    """A gain change or a burst must lower χ² by this. The best of a thousand fitted to noise gives 20."""
    rival_chi2: float = 12.0
    """A set of terms that scores this much worse than the best has 1/e of its weight. The likelihood alone
    would give 2, but real curves follow no model so closely that a small difference can be trusted."""
    max_shared_terms: int = 5
    """At most this many terms are fitted: a second pass and a few disturbances."""
    min_noise_db: float = 0.15
    """About one grey level. On a picture without speckle, terms would otherwise be fitted to rounding."""
    second_pass_log_sd: float = 0.3
    """The prior standard deviation of the logarithm of a curve's own share of the second pass."""
    misfit_db: float = 0.3
    """A bolus is rejected if the plane's model misses its curves by over this plus `misfit_share`."""
    misfit_share: float = 0.06
    """The allowed misfit as a share of the curves' height. Real thyroid curves need a third of the sum."""
    max_gain_db: float = 15.0
    """Nobody turns the gain so far in one bolus, so a model that needs more has fitted something else."""

    # The parameters (analysis.py, similarity.py)
    min_r2: float = 0.5
    """A fit that explains a smaller share of its curve's variance gives no parameters."""
    ring_inner_mm: float = 1.0
    """The inner radius of the ring with which a cell is compared (paper). Nearer cells share speckle."""
    ring_outer_mm: float = 2.5
    """The outer radius of that ring (paper)."""
    min_ring_share: float = 0.25
    """A similarity needs this share of its ring to be known, which a corner of the fan still has."""
    coherence_hz: float = 0.5
    """Spectra are compared up to this frequency, which is the highest in one sample a second."""
    correlation_s: float = 35.0
    """Curves are compared for this long from their appearance, which covers the first pass."""


@dataclass(frozen=True)
class DceConfig(DceFeatureConfig):
    """All the thresholds. Those that are added here change no value in a final parameter map."""

    # Boluses (streamer/dce/states.py)
    overdue_s: float = 90.0
    """Contrast reaches the prostate well within this of its injection. After it, the operator is told."""
    late_mark_s: float = 30.0
    """A mark this soon after the contrast's arrival belongs to that bolus, and starts no other."""
    double_mark_s: float = 5.0
    """A second mark this soon after the first is a repeated key press, and is ignored."""
    next_bolus_db: float = 8.0
    """While earlier contrast circulates, an unmarked rise must be this high, as recirculation is not."""
    next_bolus_s: float = 15.0
    """A rise that arrives sooner than this after the last one is part of the same bolus."""
    pause_after_s: float = 0.6
    """A bolus whose plane goes unseen for this long is paused, and its provisional maps are blanked."""
    abandon_after_s: float = 10.0
    """A bolus whose plane goes unseen for this long is ended, since its curves cannot be bridged."""

    # Readings (analysis.py, targets.py)
    provisional_fall_s: float = 2.0
    """Until a curve has been seen to fall for this long, its provisional fit says little about the peak."""
    target_radius_mm: float = 0.75
    """A target's reading is the median of the cells this close to its own: about a needle's width."""

    # The picture that is shown (fan.py)
    shown_changes: int = 5
    """A pixel is shown after this many changes. A typed label or a dialogue box changes less often."""
    shown_cell_share: float = 0.3
    """A cell is lit if this share of its pixels keeps changing. Much of a dark baseline does not."""
    shown_thickness_cells: int = 13
    """The fan is at least this thick, and a line of text that keeps changing is not."""
    shown_solid_share: float = 0.8
    """This share of the cells in a square of that side is lit in the fan, and less among lines of text."""
    export_cell_mm: float = 1.0
    """The side of the cells in which an exported picture is examined, which bridges gaps in speckle."""
    export_cell_share: float = 0.2
    """Such a cell is lit if this share of its pixels is not black."""
    export_radius_cells: int = 4
    """An exported fan is at least twice this thick, and two lines of text are not."""


CONFIG = DceConfig()


def feature_config() -> dict[str, float]:
    """Return the thresholds that the features depend on, by name, in a form that JSON can hold.

    >>> feature_config()["fall_db"]
    6.0
    """
    return {each.name: getattr(CONFIG, each.name) for each in fields(DceFeatureConfig)}
