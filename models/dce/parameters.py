"""The names, units and meanings of the contrast parameters."""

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
