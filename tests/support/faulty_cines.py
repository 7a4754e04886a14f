"""Noisy contrast cines with one fault each, and how far the engine's answer is from their truth.

Nothing here comes from the simulator. `python -m support.faulty_cines [FAULT ...]`, run in tests/, prints the
figures of docs/methods/contrast.md: each fault at three sizes and three moments.
"""

import sys
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage

from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.streamer.events import Pose
from sonograde.streamer.settings import DceSettings
from support.cines import analysed, frame, ldrw, peak_time, targets, world_mm

SPACING_MM, SHAPE, RANGE_DB, SECONDS = 0.25, (128, 160), 40, 80
LESION_MM, LESION_RADIUS_MM = (25.0, 14.0), 5.5
SPOTS = {"a": (25, 14), "b": (23, 16), "c": (27, 12), "d": (8, 8), "e": (10, 23), "f": (32, 26)}
_STEP_MM, _MARGIN_MM = 0.5, 8

TINTS = {
    "sepia": lambda level: level * (1.0, 0.78, 0.52),
    "copper": lambda level: level * (1.25, 0.78, 0.5),
    "amber": lambda level: level ** (0.75, 1.2, 2.2),
}


class Tissue:
    """One plane's kinetics and echo patterns, on a grid that reaches beyond the picture."""

    def __init__(self, seed, lesion):
        rows, columns = np.indices([int((side * SPACING_MM + 2 * _MARGIN_MM) / _STEP_MM) for side in SHAPE])
        x, y = columns * _STEP_MM - _MARGIN_MM, rows * _STEP_MM - _MARGIN_MM
        random = np.random.default_rng([seed, lesion])

        def field(size_mm):
            smooth = ndimage.gaussian_filter(random.normal(size=x.shape), size_mm / _STEP_MM)
            return smooth / smooth.std()

        inside = lesion / (1 + np.exp(3 * (from_lesion_mm(x, y) - LESION_RADIUS_MM).clip(-9, 9)))
        uneven = 1 - 0.7 * inside
        self.mu = 25 * (18.5 / 25) ** inside * np.exp(0.06 * uneven * field(1.5))
        self.kappa = 0.38 * (0.7 / 0.38) ** inside * np.exp(0.18 * uneven * field(1.5))
        self.t0 = 9 - 2 * inside + 0.6 * uneven * field(1.5)
        self.alpha = 1100 * np.exp(0.2 * field(1.5))
        self.texture, self.bmode = field(0.6), 110 + 22 * field(0.6)

    def passing(self, time):
        return ldrw(time, self.alpha, self.mu, self.kappa, self.t0)


@dataclass(frozen=True)
class FaultyCine:
    """The contrast reaches the lesion at about 14 s. It peaks there at 25 s, and elsewhere at 33 s."""

    seed: int = 0
    noise: float = 19
    texture: float = 0
    baseline: float = 45
    second_pass: tuple = (0, 12, 0)
    """Its share, its delay and the standard deviation of that delay."""
    gain: tuple = (0, 0, 1)
    """dB, from when, and over how long."""
    slide: tuple = (np.inf, 1)
    """From when, and over how long, the picture turns into that of a plane 4 mm away with no lesion."""
    zoom: tuple = (1, 0)
    breathing: tuple = (0, 4)
    """mm either way, and the length of a breath."""
    tint: str | None = None
    lossy: bool = False
    witness: str | None = None
    """`pose` or `panel`."""

    def settings(self):
        rows, columns = SHAPE
        extra = {
            "pose": {"pose": "Probe", "calibration": np.eye(4).ravel(), "origin_px": (0, 0)},
            "panel": {"crop": (0, 0, columns, rows), "bmode_crop": (columns, 0, 2 * columns, rows)},
        }
        return DceSettings(spacing_mm=SPACING_MM, dynamic_range_db=RANGE_DB, **extra.get(self.witness, {}))

    def events(self):
        planes, random = (Tissue(self.seed, True), Tissue(self.seed, False)), np.random.default_rng(self.seed)
        speckle = ndimage.gaussian_filter(random.normal(size=(SHAPE[0], 8000)), 0.9).astype(np.float32)
        speckle /= speckle.std()
        for time in (np.arange(5 * SECONDS) / 5).tolist():
            gone = float(np.clip((time - self.slide[0]) / self.slide[1], 0, 1))
            shares = [(plane, share) for plane, share in zip(planes, (1 - gone, gone), strict=True) if share]
            panels = [(sum(share * self._grey(plane, time) for plane, share in shares), self.noise)]
            if self.witness == "panel":
                panels.append((sum(share * plane.bmode for plane, share in shares), 6))
            noisy = [
                self._on_screen(grey, time) + noise * speckle[:, random.integers(7000) :][:, : SHAPE[1]]
                for grey, noise in panels
            ]
            if self.witness == "pose":
                matrix = np.eye(4)
                matrix[2, 3] = 4 * gone
                yield Pose(arrival=time, device="Probe", time=time, matrix=matrix)
            yield frame(time, self._coloured(np.hstack(noisy).round().clip(0, 255), random))

    def _grey(self, plane, time):
        share, delay_s, spread_s = self.second_pass
        concentration = plane.passing(time)
        if share:
            nodes, weights = np.polynomial.hermite_e.hermegauss(7 if spread_s else 1)
            for node, weight in zip(nodes, weights / weights.sum(), strict=True):
                concentration += share * weight * plane.passing(time - delay_s - spread_s * node)
        db, from_s, over_s = self.gain
        level_db = 10 * np.log10(1 + concentration) + db * np.clip((time - from_s) / over_s, 0, 1)
        return self.baseline + self.texture * plane.texture + level_db * 255 / RANGE_DB

    def _on_screen(self, grey, time):
        reach_mm, breath_s = self.breathing
        swing_mm = reach_mm * np.sin(2 * np.pi * time / breath_s + 0.6 * np.sin(time / 7) + self.seed)
        zoom = self.zoom[0] if time >= self.zoom[1] else 1
        for axis, (side, share) in enumerate(zip(SHAPE, (0.8, 0.6), strict=True)):
            place_mm = ((np.arange(side) - side / 2) / zoom + side / 2) * SPACING_MM - share * swing_mm
            index, part = np.divmod((place_mm + _MARGIN_MM) / _STEP_MM, 1)
            index, part = index.astype(int), np.expand_dims(part, 1 - axis)
            grey = grey.take(index, axis) * (1 - part) + grey.take(index + 1, axis) * part
        return grey

    def _coloured(self, grey, random):
        if self.tint is None:
            return grey.astype(np.uint8)
        palette = 255 * TINTS[self.tint](np.arange(256)[:, None] / 255)
        colours = palette.round().clip(0, 255).astype(np.int16)[grey.astype(int)]
        if self.lossy:
            colours += random.integers(-2, 3, colours.shape, np.int16)
        return colours.clip(0, 255).astype(np.uint8)


def from_lesion_mm(x, y):
    return np.hypot(x - LESION_MM[0], y - LESION_MM[1])


@dataclass
class Outcome:
    lesion_called_benign: float = 0
    benign_called_malignant: float = 0
    scored: float = 0
    """Shares of the pixels over 1 mm from the lesion's edge."""
    kappa_bias: float = np.nan
    kappa_far_off: float = np.nan
    """The share of known pixels that are over 25% off."""
    intervals: int = 0
    intervals_true: int = 0


def judge(cine, events=None):
    model = read_folder(PHANTOM_MODELS / "dce")
    viewer = analysed(cine.settings(), [targets(**SPOTS), *(events or cine.events())], model)
    finals = {each.name: each for each in viewer.results if each.type == "map" and each.final}
    outcome, tissue = Outcome(), Tissue(cine.seed, True)
    if "dce.kappa" not in finals:
        return outcome

    def truth(field, x, y):
        places = (np.array([y, x], float).reshape(2, -1) + _MARGIN_MM) / _STEP_MM
        return ndimage.map_coordinates(field, places, order=1, mode="nearest").reshape(np.shape(x))

    x, y, _ = np.moveaxis(world_mm(finals["dce.kappa"]), -1, 0)
    beyond_mm, malignancy = from_lesion_mm(x, y) - LESION_RADIUS_MM, finals["dce.malignancy"].pixels
    outcome.lesion_called_benign = (malignancy[beyond_mm < -1] < 0.5).mean()
    outcome.benign_called_malignant = (malignancy[beyond_mm > 1] > 0.5).mean()
    outcome.scored = np.isfinite(malignancy[abs(beyond_mm) > 1]).mean()
    errors = (finals["dce.kappa"].pixels / truth(tissue.kappa, x, y) - 1)[abs(beyond_mm) > 1]
    if len(errors := errors[np.isfinite(errors)]):
        outcome.kappa_bias, outcome.kappa_far_off = np.median(errors), (abs(errors) > 0.25).mean()
    peak_s = peak_time(tissue.mu, tissue.kappa, tissue.t0) - finals["dce.pt"].arrival_time
    fields = {"mu": tissue.mu, "kappa": tissue.kappa, "pt": peak_s}
    for name, place in SPOTS.items():
        for parameter, (low, high) in (getattr(viewer.reading(name), "intervals", None) or {}).items():
            outcome.intervals += 1
            outcome.intervals_true += bool(low <= truth(fields[parameter], *place) <= high)
    return outcome


def _grid(sizes, moments, paint):
    """Every other cine has a still pattern in its contrast picture."""
    pairs = enumerate(product(sizes, moments))
    return [replace(paint(*pair), seed=seed, texture=8 * (seed % 2)) for seed, pair in pairs]


def _slides(witness):
    return _grid((5, 10, 20), (14, 20, 27), lambda over, at: FaultyCine(slide=(at, over), witness=witness))


FAULTS = {
    "none": _grid((10, 19, 28), (10, 45, 110), lambda noise, grey: FaultyCine(noise=noise, baseline=grey)),
    "second pass": _grid((0.3, 0.6, 0.8), (9, 12, 18), lambda b, d: FaultyCine(second_pass=(b, d, 0))),
    "broad second pass": _grid((0.3, 0.6, 0.8), (12, 16, 22), lambda b, d: FaultyCine(second_pass=(b, d, 4))),
    "gain over 4 s": _grid((-6, -9, 6), (13, 18, 24), lambda db, at: FaultyCine(gain=(db, at, 4))),
    "gain over 5 s": _grid((-3, -1.5, 3), (20, 30, 38), lambda db, at: FaultyCine(gain=(db, at, 5))),
    "gain over 30 s": _grid((-6, -3, 3), (10, 20, 30), lambda db, at: FaultyCine(gain=(db, at, 30))),
    "gain and second pass": _grid(
        (-6, -3, 3), (17, 27, 37), lambda db, at: FaultyCine(gain=(db, at, 8), second_pass=(0.4, 18, 3))
    ),
    "tint": _grid(TINTS, (10, 45, 80), lambda tint, grey: FaultyCine(tint=tint, baseline=grey)),
    "lossy tint": _grid(TINTS, (10, 45, 80), lambda to, at: FaultyCine(tint=to, baseline=at, lossy=True)),
    "breathing": _grid((2, 3, 4), (3, 4, 5.5), lambda mm, breath: FaultyCine(breathing=(mm, breath))),
    "zoom": _grid((0.8, 1.1, 1.4), (18, 26, 36), lambda zoom, at: FaultyCine(zoom=(zoom, at))),
    "slide with a pose": _slides("pose"),
    "slide with a panel": _slides("panel"),
    "slide with neither": _slides(None),
}  # fmt: skip


def summary(name, outcomes):
    def each(figure):
        return np.array([getattr(outcome, figure) for outcome in outcomes])

    biases = each("kappa_bias")[np.isfinite(each("kappa_bias"))]
    return (
        f"{name}: at worst {each('lesion_called_benign').max():.0%} of the lesion called benign and "
        f"{each('benign_called_malignant').max():.0%} of the rest malignant; 60% scored in "
        f"{(each('scored') >= 0.6).sum()} of {len(outcomes)}; κ's bias {biases.min(initial=0):+.0%} to "
        f"{biases.max(initial=0):+.0%}; "
        f"{each('intervals_true').sum()} of {each('intervals').sum()} intervals true"
    )


if __name__ == "__main__":
    for fault in sys.argv[1:] or FAULTS:
        print(summary(fault, [judge(cine) for cine in FAULTS[fault]]), flush=True)
