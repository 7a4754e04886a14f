"""Tells what a picture's channels and palette stand for, from their own values."""

from typing import Literal

import numpy as np

from sonograde.models.arrays import Array, Floats

ColourModel = Literal["rgb", "ybr"]

_LUMA = np.array([0.299, 0.587, 0.114])


def evident_colour_model(frame: Array) -> ColourModel | None:
    """The colour model that a (rows, columns, 3) frame evidently has, or None if it could be either.

    Ultrasound is grey or tinted. So green rises with red, where the chroma of YBR stays near 128.
    """
    step = 1 + max(frame.shape[:2]) // 128
    first, *others = np.nan_to_num(frame[::step, ::step, :3].reshape(-1, 3).T).clip(0, 255).astype(float)
    tint_as_rgb = np.abs(first - others[0]).mean() + np.abs(others[1] - others[0]).mean()
    tint_as_ybr = sum(np.abs(each - 128).mean() for each in others)
    if 3 * tint_as_rgb < tint_as_ybr:
        return "rgb"
    # Pixels of 0, 0, 0 would be bright green in YBR, and are the black around the fan in RGB.
    neutral = all(abs(each.mean() - 128) < 48 and np.quantile(each, 0.02) > 16 for each in others)
    steady = all(each.std() < 0.5 * first.std() for each in others)
    return "ybr" if neutral and (steady or 3 * tint_as_ybr < tint_as_rgb) else None


def is_tint(palette: Floats) -> bool:
    """Whether an (entries, 3) palette only tints the grey scale, so that its index is the grey level.

    It then brightens smoothly over all its entries. One that also holds a colour bar or overlays does not.
    """
    lumas = palette @ _LUMA
    if len(lumas) < 64 or lumas[-1] - lumas[0] < 64 or np.diff(lumas).min() <= -1:
        return False
    steps = np.diff(lumas[:: max(len(lumas) // 256, 1)])
    return bool(steps.max() < 8 * steps.mean() and np.mean(steps > 0) > 0.75)
