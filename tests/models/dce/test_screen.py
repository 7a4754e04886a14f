import numpy as np

from sonograde.models.dce.screen import PanelLayout, ScreenSettings


def test_a_grey_panel_outlives_a_buffer_that_is_filled_again():
    layout = PanelLayout(ScreenSettings(spacing_mm=0.5, dynamic_range_db=40), 8, 8)
    buffer = np.full((8, 8), 7, np.uint8)
    _, [panel] = layout.panels(buffer)
    buffer[:] = 9
    assert (panel == 7).all() and (layout.cells(panel) == 7).all()
