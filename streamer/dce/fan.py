"""Which pixels of a panel show tissue, and which of those may be shown."""

from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.dce.grid import block_means, blur, count_changes
from sonograde.streamer.dce.panel import Layout

_LEAST_CHANGE = 3
"""Grey levels. Less may be a frame grabber's noise on still text."""
_LIVELY_CHANGES = 5
"""A label that is typed, or a box that opens and shuts, changes less often."""
_BODY_CELLS, _LIT_SHARE, _SOLID_SHARE = 13, 0.3, 0.8
"""The fan is this thick and this solid. Lines of text that keep changing are not."""


class Outline:
    """How often each pixel had changed, at one moment."""

    def __init__(self, layout: Layout, changes: Array) -> None:
        self._layout, self.changes = layout, changes

    @cached_property
    def shown(self) -> Bools:
        """Pixels that keep changing, as part of a solid body. The map thread works this out."""
        lively = self.changes >= _LIVELY_CHANGES
        lit = np.pad(self._layout.cells(lively.view(np.uint8)) > _LIT_SHARE, _BODY_CELLS)
        inner, outer = np.ones(_BODY_CELLS, np.float32), np.ones(_BODY_CELLS + 4, np.float32)
        cores = blur(lit.astype(np.float32), inner, inner) > _SOLID_SHARE
        body = blur(cores.astype(np.float32), outer, outer)[_BODY_CELLS:, _BODY_CELLS:] > 0
        (down, across), (rows, columns) = self._layout.cell_px, lively.shape
        shown: Bools = lively & body.repeat(across, 1)[:, :columns].repeat(down, 0)[:rows]
        return shown


class Fan:
    """The pixels that have ever changed. Rulers, most text and the black around the fan never do."""

    def __init__(self, layout: Layout, picture: Array) -> None:
        self._layout, self._held, self.count = layout, picture.copy(), 0
        self.outline = Outline(layout, np.zeros_like(picture))
        self.cells: Bools = np.zeros(layout.shape, bool)
        """Those that lie wholly in the fan."""
        self.blocks: Floats = block_means(self.cells.astype(np.float32))
        """The share of each block that does."""

    def update(self, picture: Array) -> None:
        changes, grown = count_changes(
            self.outline.changes, self._held, picture, _LEAST_CHANGE, _LIVELY_CHANGES
        )
        if not grown:
            return
        self.outline = Outline(self._layout, changes)
        if (count := int(np.count_nonzero(changes))) > self.count:
            shares = self._layout.cells((changes > 0).view(np.uint8))
            self.cells, self.blocks, self.count = shares > 0.9999, block_means(shares), count
