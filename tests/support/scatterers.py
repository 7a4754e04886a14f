"""A patient of point scatterers under a linear probe. Nothing here is shared with the simulator: it has
another carrier, beam, pulse wave and hand, and the probe compresses the tissue evenly."""

import numpy as np
from scipy import ndimage

from support.hand import hand_path

LINES, SAMPLES, WIDTH_MM, DEPTH_MM = 64, 640, 20, 24
WAVENUMBER = 4 * np.pi * 5 / 1.54
SITE = f"""\
scanner = "scatterers"
[rf]
samples = "real"
frame_rate_hz = 20
geometry = {{ kind = "linear", width_mm = {WIDTH_MM}, depth_mm = [0, {DEPTH_MM}] }}
"""
PIXEL_MM = 4 * DEPTH_MM / (SAMPLES - 1)
PICTURE_SITE = f"""\
scanner = "scatterers"
[rf]
samples = "bmode"
frame_rate_hz = 20
spacing_mm = [{WIDTH_MM / (LINES - 1)}, {PIXEL_MM}]
origin_px = [{(LINES - 1) / 2}, 0]
dynamic_range_db = 50
"""
PATTERN_4_SHARE = {"3+3": 0, "3+4": 0.3, "4+3": 0.7, "4+4": 1}


def hold(seed, gleason, place_mm, cancer_mm=8, hand_mm=0.6, noise=0.05, pictures=False):
    """(100, lines, samples) int16, or (100, rows, columns) uint8 pictures of the log envelope."""
    random, times = np.random.default_rng(seed), np.arange(100) / 20
    x, y, z = random.uniform((-11.5, -1.5, -1.6), (11.5, 25.5, 1.6), (16_000, 3)).T
    strength = random.normal(size=len(x))
    texture = np.sin(x / 1.7 + random.uniform(0, 7)) * np.sin(y / 1.3 + random.uniform(0, 7))
    pulse_mm = 0.009 * random.lognormal(0, 0.08) * (1 + 0.2 * texture) * (1.15 - 0.3 * y / DEPTH_MM)
    if gleason in PATTERN_4_SHARE:
        along = (y - place_mm[1]) / cancer_mm + 0.5
        inside = np.hypot((x - place_mm[0]) / (cancer_mm + 1), along - 0.5) < 0.5
        pulse_mm *= np.where(inside, np.where(along < PATTERN_4_SHARE[gleason], 0.2, 0.55), 1)
    beats = np.cumsum(random.uniform(1, 1.5) * (1 + 0.04 * np.sin(1.5 * times + random.uniform(0, 7)))) / 20
    line_mm, sample_mm = WIDTH_MM / (LINES - 1), DEPTH_MM / (SAMPLES - 1)
    frames = []
    for beat, (axial, sideways, across) in zip(beats, hand_path(seed, hand_mm), strict=True):
        wave = 2 * np.exp(1.3 * (np.cos(2 * np.pi * beat - 0.015 * x) - 1)) - 0.8
        depth = y + axial * (0.3 + 0.7 * y / DEPTH_MM) + pulse_mm * wave
        echoes = strength * np.exp(-0.5 * ((z - across) / 0.6) ** 2 - 1j * WAVENUMBER * depth)
        lines, samples = 3 * (x + sideways + 14) / line_mm, (depth + 4) / sample_mm
        fine = _spread(lines, samples, echoes)
        first_line, first_sample = round(3 * 4 / line_mm), round(4 / sample_mm)
        beam = ndimage.gaussian_filter1d(fine, 3 * 0.3 / line_mm, axis=0)[first_line::3][:LINES]
        echo = ndimage.gaussian_filter1d(beam, 0.1 / sample_mm)[:, first_sample:][:, :SAMPLES] * 100_000
        frames.append(echo + noise * 2000 * (random.normal(size=(LINES, SAMPLES, 2)) @ [1, 1j]))
    if pictures:
        grey = 255 + 255 / 50 * 20 * np.log10(abs(np.array(frames))[..., ::4] / 12_000)
        return grey.clip(0, 255).round().astype(np.uint8).transpose(0, 2, 1)
    carrier = np.exp(1j * WAVENUMBER * np.linspace(0, DEPTH_MM, SAMPLES))
    return (np.array(frames) * carrier).real.round().astype(np.int16)


def _spread(lines, samples, echoes):
    """Each scatterer is shared between the four nearest points of a grid."""
    shape, grid = (270, 860), 0
    for right in (0, 1):
        for below in (0, 1):
            weights = echoes * abs(1 - right - lines % 1) * abs(1 - below - samples % 1)
            at = (lines.astype(int) + right) * shape[1] + samples.astype(int) + below
            parts = [np.bincount(at, part, np.prod(shape)) for part in (weights.real, weights.imag)]
            grid += np.column_stack(parts)
    return grid.astype(np.float32).view(np.complex64).reshape(shape)
