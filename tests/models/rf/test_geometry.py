import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonograde.models.rf.geometry import Rectangle, SampleGrid, Sector

depths = st.tuples(st.floats(0, 20), st.floats(1, 50)).map(lambda each: (each[0], sum(each)))
angles = st.tuples(st.floats(-110, 20), st.floats(5, 150)).map(lambda each: (each[0], sum(each)))
widths = st.tuples(st.floats(-30, 5), st.floats(0.5, 50)).map(lambda each: (each[0], sum(each)))
outlines = st.builds(Rectangle, widths, depths) | st.builds(Sector, depths, angles)
fans = st.builds(SampleGrid, outlines, st.integers(2, 40), st.integers(16, 300), st.sampled_from([1, 2]))


def positions(fan):
    across, down = np.linspace(0, 1, fan.lines)[:, None], np.linspace(0, 1, fan.samples)
    return fan.outline.place(across, down)


def painted(fan, runs):
    labels = np.full(fan.lines * fan.samples * fan.parts, -1)
    for start, stop, roi in runs:
        assert (labels[start:stop] == -1).all()
        assert start // (fan.samples * fan.parts) == (stop - 1) // (fan.samples * fan.parts)
        labels[start:stop] = roi
    return labels[:: fan.parts].reshape(fan.lines, fan.samples)


def squares(across, along, columns, rows):
    """Each position's square, and whether rounding could have put it in another."""
    inside = (across >= 0) & (across < columns) & (along >= 0) & (along < rows)
    on_an_edge = np.minimum(abs(across - across.round()), abs(along - along.round())) < 1e-6
    return np.where(inside, np.floor(along) * columns + np.floor(across), -1), on_an_edge


@given(fans)
def test_each_sample_belongs_to_the_square_that_it_lies_in_unless_that_is_a_sliver(fan):
    rois, numbers, grid = fan.tiles.runs, fan.tiles.chosen, fan.squares
    x, y = positions(fan)
    expected, on_an_edge = squares(x - grid.corner_mm[0], y - grid.corner_mm[1], grid.columns, grid.rows)
    assert (expected[~on_an_edge] >= 0).all()
    centres = np.floor(x) + 0.5, np.floor(y) + 0.5
    expected[~fan.locate(*centres)[2]] = -1
    assert (np.append(numbers, -1)[painted(fan, rois.runs)] == expected)[~on_an_edge].all()


@given(fans, st.floats(-20, 20), st.floats(0, 40), st.floats(-180, 180))
def test_a_strip_is_two_by_ten_squares_along_the_needle(fan, x_mm, y_mm, angle_deg):
    x, y = positions(fan)
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    along, across = (x - x_mm) * sin + (y - y_mm) * cos, (x - x_mm) * cos - (y - y_mm) * sin
    expected, on_an_edge = squares(across + 1, along + 5, 2, 10)
    strip = fan.strips(np.array([[x_mm, y_mm]]), np.array([angle_deg]))
    assert (painted(fan, strip.runs.runs) == expected)[~on_an_edge].all()


@given(fans)
def test_locating_a_sample_gives_back_its_line_and_depth(fan):
    across, down, inside = fan.locate(*(each[:, 1:] for each in positions(fan)))
    line, sample = np.indices((fan.lines, fan.samples))[:, :, 1:]
    assert inside.all()
    assert np.allclose(across * (fan.lines - 1), line, atol=1e-6)
    assert np.allclose(down * (fan.samples - 1), sample, atol=1e-6)


@pytest.mark.parametrize(
    ("x_mm", "y_mm", "angle_deg", "fits"),
    [
        (0, 20, 0, True),
        (0, 4, 0, False),
        (0, 4, 90, True),
        (0, 36, 0, False),
        (18, 12, 40, True),
        (18, 12, -40, False),
    ],
)
def test_a_strip_must_lie_in_the_image(x_mm, y_mm, angle_deg, fits):
    fan = SampleGrid(Sector((10, 50), (-45, 45)), 96, 1024)
    assert fan.strips(np.array([[x_mm, y_mm]]), np.array([angle_deg])).places[2].all() == fits
