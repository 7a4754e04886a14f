import numpy as np

from sonograde.models.dce.fan import exported_fan

SPACING_MM = np.array([0.5, 0.5])


def test_an_exported_fan_keeps_its_holes_and_loses_a_box_and_a_line_of_text_that_touches_it():
    picture = np.zeros((120, 160), np.uint8)
    picture[30:110, 10:90] = 100
    picture[65:75, 45:55] = 0  # a cyst
    picture[40:46, 90:150] = 240  # a name that runs into the fan
    picture[70:100, 115:145] = 240  # a dialogue box, which is thick but smaller than the fan
    fan = exported_fan(picture, SPACING_MM)
    assert fan[34:106, 14:86].all()
    assert not fan[:, 96:].any()


def test_a_picture_of_text_alone_has_no_fan():
    picture = np.zeros((60, 80), np.uint8)
    picture[:12, :70] = 240
    assert not exported_fan(picture, SPACING_MM).any()
