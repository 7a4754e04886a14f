import numpy as np
import pytest
import trimesh

from sonograde.models.anatomy import (
    Surface,
    centroid_mm,
    inside_pixels,
    is_closed,
    outlines,
    surface_of_mask,
    volume_mm3,
)
from sonograde.models.suggestions import suspicious_regions
from sonograde.streamer.transforms import apply
from support.anatomy import ball
from support.room import rigid

OBLIQUE = rigid((25, -40, 70), (3, -8, 11))


def test_a_ball_is_cut_in_one_circle_whose_points_are_in_order():
    (loop,) = outlines(ball(apply(OBLIQUE, (1, 2, 6)), 10, 4), OBLIQUE)
    in_plane = apply(np.linalg.inv(OBLIQUE), loop) - (1, 2, 0)
    assert np.linalg.norm(in_plane, axis=1) == pytest.approx(8, abs=0.03)
    assert np.linalg.norm(loop - np.roll(loop, 1, axis=0), axis=1).sum() == pytest.approx(
        16 * np.pi, rel=0.01
    )
    assert outlines(ball(apply(OBLIQUE, (1, 2, 11)), 10), OBLIQUE) == []


def test_a_ring_through_its_own_vertices_has_two_outlines_and_a_hole():
    torus = trimesh.creation.torus(10, 3)
    ring = Surface(torus.vertices.round(9), np.array(torus.faces))
    assert len(outlines(ring, np.eye(4))) == 2
    inside = inside_pixels(ring, rigid((0, 0, 0), (0, -12, 0)), (13, 15))
    assert inside[[12, 12, 0, 12], [0, 10, 0, 14]].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("shape", [(30, 22), (9, 30, 22)])
def test_inside_pixels_are_those_within_the_radius_also_where_the_ball_leaves_the_grid(shape):
    grid = OBLIQUE @ np.diag([0.7, -0.5, 1.5, 1])
    centre = apply(grid, (4, 20, 2))
    indices = np.moveaxis(np.indices((1, *shape)[-3:]), 0, -1)[..., ::-1]
    radius = np.linalg.norm(apply(grid, indices) - centre, axis=-1).reshape(shape)
    inside, clear = inside_pixels(ball(centre, 8, 4), grid, shape), abs(radius - 8) > 0.03
    assert inside.any()
    assert np.array_equal(inside[clear], radius[clear] < 8)


def test_a_mask_gives_a_closed_surface_of_its_own_centre_and_nearly_its_volume():
    grid = OBLIQUE @ np.diag([0.5, 0.5, 2, 1])
    indices = np.moveaxis(np.indices((40, 40, 10)), 0, -1)
    mask = np.linalg.norm((indices - (17.3, 20.6, 4.2)) * (0.5, 0.5, 2), axis=-1) < 7
    surface = surface_of_mask(mask, grid)
    assert is_closed(surface)
    assert centroid_mm(surface) == pytest.approx(apply(grid, indices[mask].mean(axis=0)), abs=0.05)
    assert volume_mm3(surface) == pytest.approx(mask.sum() * 0.5, rel=0.03)
    assert is_closed(surface_of_mask(np.random.default_rng(0).random((6, 6, 6)) < 0.5, np.eye(4)))


def test_regions_are_ranked_and_specks_and_unknown_pixels_make_none():
    y, x = np.indices((80, 100)) * 0.5
    malignancy = np.full(x.shape, 0.2)
    malignancy[np.hypot(x - 10, y - 10) < 3] = 0.9
    malignancy[np.hypot(x - 35, y - 25) < 5] = 0.8
    malignancy[np.hypot(x - 10, y - 30) < 1.2] = 1
    malignancy[x > 45] = np.nan
    large, small = suspicious_regions(malignancy, OBLIQUE @ np.diag([0.5, 0.5, 1, 1]))
    assert large.position_mm == pytest.approx(apply(OBLIQUE, (35, 25, 0)), abs=0.01)
    assert small.position_mm == pytest.approx(apply(OBLIQUE, (10, 10, 0)), abs=0.01)
    assert (large.size, large.score) == pytest.approx((25 * np.pi, 0.8), rel=0.1)


def test_a_curved_region_is_suggested_within_itself():
    y, x = np.indices((50, 50))
    horseshoe = (abs(np.hypot(x - 25, y - 25) - 15) < 3) & (y < 30)
    (region,) = suspicious_regions(horseshoe.astype(float), np.eye(4))
    columns, rows, _ = region.pixels_mm.astype(int).T
    assert len(rows) == region.size and horseshoe[rows, columns].mean() > 0.9
    assert horseshoe[round(region.position_mm[1]), round(region.position_mm[0])]
