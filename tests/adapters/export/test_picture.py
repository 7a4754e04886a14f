import io

import numpy as np
from PIL import Image

from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.picture import overlay_png
from sonograde.streamer.results import Map
from sonograde.streamer.transforms import grid_to_plane


def picture(time=0, grey=100, z_mm=0):
    """From -20 to 20 mm across and from 0 to 20 mm down, so 18 pixels a millimetre when drawn."""
    matrix = grid_to_plane((-19.9, 0.1), (0.2, 0.2))
    matrix[2, 3] = z_mm
    return Map(name="rf.bmode", time=time, pixels=np.full((100, 200), grey, np.uint8), index_to_world=matrix)


def spot(time=0):
    """One square of cancer, from 9 to 10 mm across and from 4 to 5 mm down, on a mirrored grid."""
    pixels = np.full((20, 40), np.nan, np.float32)
    pixels[4, 10] = 1
    return Map(
        name="rf.malignancy", time=time, pixels=pixels, index_to_world=grid_to_plane((19.5, 0.5), (-1, 1))
    )


def drawn(*arguments):
    return np.asarray(Image.open(io.BytesIO(overlay_png(*arguments)))).astype(int)[34:394]


def test_a_map_is_drawn_at_its_place_in_the_world_and_unknown_stays_grey():
    colours = drawn(spot(), picture())
    red = colours[..., 0] > colours[..., 2] + 50
    rows, columns = np.nonzero(red)
    assert (columns.min(), columns.max() + 1, rows.min(), rows.max() + 1) == (
        29 * 18,
        30 * 18,
        4 * 18,
        5 * 18,
    )
    assert np.all(colours[~red] == 100)


def test_a_picture_or_a_target_from_another_plane_is_not_drawn():
    assert np.array_equal(drawn(spot(), picture(z_mm=5)), drawn(spot(), None))
    bare = drawn(spot(), picture())
    assert np.array_equal(drawn(spot(), picture(), [("a", (0, 10, 3))]), bare)
    assert np.any(drawn(spot(), picture(), [("a", (0, 10, 1))])[170:190, 350:370] != 100)


def test_a_map_keeps_the_picture_of_its_own_moment():
    analysis = RunFindings()
    for result in (picture(0), spot(1), picture(1), picture(2)):
        analysis.take(result)
    assert (analysis.pictures["rf.malignancy"].time, analysis.maps["rf.bmode"].time) == (1, 2)


def test_the_needles_strip_is_drawn_10_mm_long_and_leans_towards_x():
    rows, columns = np.nonzero((drawn(picture(), picture(), [("", (5, 10, 0))], 30) == 255).all(axis=2))
    x_mm, y_mm = columns / 18 - 20 - 5, rows / 18 - 10
    along, across = x_mm / 2 + y_mm * 0.866, x_mm * 0.866 - y_mm / 2
    np.testing.assert_allclose(
        [along.min(), along.max(), across.min(), across.max()], [-5, 5, -1, 1], atol=0.2
    )


def test_a_targets_name_is_drawn_as_text_whatever_it_holds(recwarn):
    unnamed = drawn(spot(), picture(), [("", (0, 10, 0))])
    for name in (r"$\nosuchcommand{$", "左"):
        assert np.any(drawn(spot(), picture(), [(name, (0, 10, 0))]) != unnamed)
    assert not [each for each in recwarn if "Glyph" in str(each.message)]
