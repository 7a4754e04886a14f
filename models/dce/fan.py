"""Tells the fan of tissue from the rest of the scanner's screen, which carries the patient's name.

The mask is narrowed in three steps, as the picture travels further:

- Measured (`FanMask.cells`): cells whose pixels have all changed at least once.
- Shown live (`PixelChanges.shown`): pixels that keep changing, as part of a thick and solid body.
- Exported (`exported_fan`): only the thickest such body, without anything thin that touches it.
"""

from functools import cached_property

import numpy as np
from PIL import Image

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import blur, count_changes
from sonograde.models.dce.screen import PanelLayout

_MAX_EXPORT_CELLS = 300
"""An exported picture is examined in at most this many cells along each axis, which bounds the cost."""


class PixelChanges:
    """How often each pixel of a panel had changed at one moment, as uint8 (rows, columns)."""

    def __init__(self, layout: PanelLayout, counts: Array) -> None:
        self._layout, self.counts = layout, counts

    @cached_property
    def shown(self) -> Bools:
        """The (rows, columns) pixels that may be shown. They are computed on first use, by the map thread."""
        thickness = CONFIG.shown_thickness_cells
        changing = self.counts >= CONFIG.shown_changes
        lit = np.pad(self._layout.cells(changing.view(np.uint8)) > CONFIG.shown_cell_share, thickness)
        # The dilation reaches two cells further than the erosion, which gives back the fan's ragged edge.
        narrow, wide = np.ones(thickness, np.float32), np.ones(thickness + 4, np.float32)
        eroded = blur(lit.astype(np.float32), narrow, narrow) > CONFIG.shown_solid_share
        body = blur(eroded.astype(np.float32), wide, wide)[thickness:, thickness:] > 0
        (down, across), (rows, columns) = self._layout.cell_px, changing.shape
        shown: Bools = changing & body.repeat(across, 1)[:, :columns].repeat(down, 0)[:rows]
        return shown


class FanMask:
    """The pixels of a panel that have ever changed. Rulers, most text and the black margin never do."""

    def __init__(self, layout: PanelLayout, picture: Array) -> None:
        self._layout, self._reference = layout, picture.copy()
        self.pixel_count = 0
        """How many pixels the fan has."""
        self.changes = PixelChanges(layout, np.zeros(picture.shape, np.uint8))
        self.cells: Bools = np.zeros(layout.shape, bool)
        """The (rows, columns) cells that lie wholly in the fan."""

    def update(self, picture: Array) -> None:
        """Count the changes in the next uint8 panel. Arrays that were handed out are not rewritten."""
        counts, grown = count_changes(
            self.changes.counts, self._reference, picture, CONFIG.fan_change_levels, CONFIG.shown_changes
        )
        if not grown:
            return
        self.changes = PixelChanges(self._layout, counts)
        if (count := int(np.count_nonzero(counts))) > self.pixel_count:
            self.cells, self.pixel_count = self._layout.cells((counts > 0).view(np.uint8)) > 0.9999, count


def exported_fan(picture: Array, spacing_mm: Floats) -> Bools:
    """Return which pixels of a (rows, columns) picture belong to its thickest solid body, holes included.

    `spacing_mm` is a pixel's (across, down). This needs no history, so it also cleans the pictures in older
    recordings, and text that a video's compression noise keeps changing.

    >>> picture = np.zeros((60, 60), np.uint8)
    >>> picture[20:, 10:50] = 100  # tissue
    >>> picture[2:6, 5:40] = 240  # a name
    >>> fan = exported_fan(picture, np.array([0.5, 0.5]))
    >>> bool(fan[40, 30]), bool(fan[:10].any())
    (True, False)
    """
    from scipy import ndimage  # It takes 0.1 s to import, and most runs export nothing.

    size, radius = picture.shape[::-1], CONFIG.export_radius_cells
    cells = np.clip(spacing_mm * size / CONFIG.export_cell_mm, 1, np.minimum(size, _MAX_EXPORT_CELLS))
    lit = Image.fromarray((picture > 0).astype(np.float32))
    share = np.asarray(lit.resize(cells.astype(int).tolist(), Image.Resampling.BOX))
    eroded = ndimage.binary_erosion(share > CONFIG.export_cell_share, _disc(radius))
    thickness = ndimage.correlate(eroded.astype(int), _disc(2 * radius).astype(int), mode="constant") * eroded
    bodies = ndimage.label(eroded)[0]
    thickest = eroded & (bodies == bodies.flat[thickness.argmax()])
    fan = ndimage.binary_fill_holes(ndimage.binary_dilation(thickest, _disc(radius + 1)))
    return np.asarray(Image.fromarray(fan).resize(size, Image.Resampling.NEAREST))


def _disc(radius: int) -> Bools:
    offsets = np.arange(-radius, radius + 1)
    disc: Bools = np.hypot(offsets, offsets[:, None]) <= radius + 0.5
    return disc
