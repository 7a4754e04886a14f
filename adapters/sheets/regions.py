"""Places a mask, which is drawn on the pixels of a whole contrast frame, on the pixels of the maps."""

import numpy as np

from sonograde.models.arrays import Array
from sonograde.models.dce.screen import PanelLayout, UnusableFrameError
from sonograde.models.errors import InputError
from sonograde.streamer.dce.stream import screen_of
from sonograde.streamer.events import Frame
from sonograde.streamer.settings import DceSettings
from sonograde.streamer.transforms import apply


def on_the_maps(mask: Array, settings: DceSettings, name: object) -> Array:
    """Sample a (rows, columns) mask at the centre of each pixel of the maps. Messages call it `name`."""
    try:
        layout = PanelLayout(screen_of(settings), *mask.shape)
    except UnusableFrameError as error:
        raise InputError(f"The mask {name} must have the frame's size. {error}") from error
    rows, columns = np.indices(layout.shape)
    in_panel = apply(
        np.linalg.inv(layout.pixel_to_plane) @ layout.cell_to_plane, np.dstack([columns, rows, 0 * rows])
    )
    column, row = (np.floor(in_panel[..., :2] + 0.501).astype(int) + layout.boxes[0][:2]).transpose(2, 0, 1)
    labels: Array = mask[row, column]
    return labels


def check_mask_size(mask: Array, frame: Frame, name: object) -> None:
    """Raise InputError unless the mask has the frame's rows and columns."""
    rows, columns = frame.pixels.shape[:2]
    if (rows, columns) != mask.shape:
        raise InputError(
            f"The mask {name} is {mask.shape[1]} wide and {mask.shape[0]} high, and the frames are "
            f"{columns} by {rows}. Draw it on a whole frame."
        )
