"""The contrast parameters, and the fixed choices that their values depend on."""

PARAMETERS = (
    "alpha", "mu", "kappa", "lambda", "var", "int", "rho", "r", "pi", "at", "pt", "wit", "fwhm", "grey",
)  # fmt: skip
"""The fourteen of Wildeboer et al. (2017), table 2. Each is a map `dce.NAME`, and so is the fit's `r2`."""

UNITS = {
    "alpha": "s × baseline",
    "mu": "s",
    "kappa": "1/s",
    "lambda": "",
    "var": "s²",
    "int": "s",
    "rho": "",
    "r": "",
    "pi": "× baseline",
    "at": "s",
    "pt": "s",
    "wit": "s",
    "fwhm": "s",
    "grey": "grey level",
    "r2": "",
}

MEANINGS = {
    "alpha": "The area under the first pass",
    "mu": "Mean transit time",
    "kappa": "Skewness: the higher, the less the bolus has dispersed",
    "lambda": "μ times κ: convection over dispersion",
    "var": "The first pass's variance in time",
    "int": "From the peak to the end of the fit",
    "rho": "How alike the curve's spectrum is to those 1 to 2.5 mm away",
    "r": "How alike the curve is to those 1 to 2.5 mm away",
    "pi": "Peak intensity",
    "at": "Appearance time, at 5% of the peak",
    "pt": "Peak time, from the contrast's arrival in the plane",
    "wit": "Wash-in time, from 5% to 95% of the peak",
    "fwhm": "The first pass's width at half its peak",
    "grey": "The B-mode level",
    "r2": "The share of the curve's variance that its fit explains",
}

WINDOW_S = 120.0
BIN_S = 0.2
GRID_MM = 0.5
BLUR_MM = 0.5
"""σ of the Gaussian in space."""
SMOOTHING_S = 1.0
"""σ of the Gaussian in time, for the curves that decide where a fit ends."""
FALL_DB = 6.0
AFTER_PEAK_S = 20.0
SHORTEST_FALL_S = 6.0
"""A fit that ends sooner after its peak cannot fix κ."""
RECIRCULATION_DB = 0.5
"""A fit also ends at a trough from which the plane's model rises by this much."""
ARRIVAL_DB = 1.0
"""Times count from when the plane's mean curve passes this."""
MIN_RISE_DB = 3.0
"""Tissue that never rises this far above its baseline has no parameters."""
MIN_R2 = 0.5
SPOT_MM = 0.75
"""A target's reading is the median over the cells this close to its own."""
RING_MM = (1.0, 2.5)
COHERENCE_HZ = 0.5
CORRELATION_S = 35.0

FEATURE_SETTINGS = {
    "window_s": WINDOW_S,
    "bin_s": BIN_S,
    "grid_mm": GRID_MM,
    "blur_mm": BLUR_MM,
    "smoothing_s": SMOOTHING_S,
    "fall_db": FALL_DB,
    "after_peak_s": AFTER_PEAK_S,
    "recirculation_db": RECIRCULATION_DB,
    "arrival_db": ARRIVAL_DB,
    "min_rise_db": MIN_RISE_DB,
    "min_r2": MIN_R2,
    "ring_inner_mm": RING_MM[0],
    "ring_outer_mm": RING_MM[1],
    "coherence_hz": COHERENCE_HZ,
    "correlation_s": CORRELATION_S,
}
"""Stored in each model, which is refused if this Sonograde would measure differently."""
RETIRED_SETTINGS = frozenset({"overlap_fall"})
"""Older models store these. They tuned an earlier way to the same parameters: those of the first pass."""
