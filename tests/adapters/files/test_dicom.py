import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.scanner_files import jpeg, pictures, read_frames, region, site, write_dicom

GREY, COLOUR = pictures(), pictures(5, (12, 16, 3))
SMOOTH = (np.arange(5)[:, None, None] * 20 + np.add.outer(np.arange(32), np.arange(48)) * 2).astype(np.uint8)
SEPIA = (SMOOTH[..., None] * [1, 0.8, 0.5]).astype(np.uint8)


@pytest.mark.parametrize("frames", [GREY, COLOUR])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless])
def test_lossless_cines_are_read_exactly(tmp_path, syntax, frames):
    path = write_dicom(tmp_path / "IM0001", frames, syntax)
    read, times = read_frames(path)
    assert np.array_equal(read, frames) and np.allclose(times, np.arange(5) * 0.04)
    dce = open_source(path).site.dce
    assert (dce.spacing_mm, dce.crop) == (0.2, None)


def test_planar_colour_is_interleaved(tmp_path):
    path = write_dicom(
        tmp_path / "a.dcm", COLOUR, PlanarConfiguration=1, PixelData=np.moveaxis(COLOUR, 3, 1).tobytes()
    )
    assert np.array_equal(read_frames(path)[0], COLOUR)


def test_ybr_gives_its_luma(tmp_path):
    ybr = convert_color_space(COLOUR, "RGB", "YBR_FULL")
    halved = np.concatenate([ybr[..., 0].reshape(5, -1, 2), ybr[:, :, ::2, 1:].reshape(5, -1, 2)], axis=2)
    for model, data in (("YBR_FULL", ybr), ("YBR_FULL_422", halved)):
        path = write_dicom(
            tmp_path / "a.dcm", COLOUR, PhotometricInterpretation=model, PixelData=data.tobytes()
        )
        assert np.array_equal(read_frames(path)[0], ybr[..., 0])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_inverted_and_deep_grey_span_0_to_255(tmp_path, syntax):
    inverted = write_dicom(tmp_path / "a.dcm", 255 - GREY, syntax, PhotometricInterpretation="MONOCHROME1")
    deep = write_dicom(
        tmp_path / "b.dcm", (GREY * (4095 / 255)).round().astype(np.uint16), syntax, BitsStored=12
    )
    assert np.array_equal(read_frames(inverted)[0], GREY)
    assert np.allclose(read_frames(deep)[0], GREY, atol=0.05)


@pytest.mark.parametrize("table", [True, False])
@pytest.mark.parametrize("fragments", [1, 3])
def test_colour_jpeg_gives_its_luma_however_it_is_fragmented(tmp_path, fragments, table):
    data = encapsulate([jpeg(frame, quality=95) for frame in SEPIA], fragments, table)
    read, _ = read_frames(write_dicom(tmp_path / "a.dcm", SEPIA, uid.JPEGBaseline8Bit, PixelData=data))
    assert np.abs(read - SEPIA @ [0.299, 0.587, 0.114]).max() < 3


def test_jpeg_that_holds_rgb_itself_keeps_its_colours(tmp_path):
    data = encapsulate([jpeg(frame, quality=95, keep_rgb=True) for frame in SEPIA])
    path = write_dicom(
        tmp_path / "a.dcm", SEPIA, uid.JPEGBaseline8Bit, PixelData=data, PhotometricInterpretation="RGB"
    )
    assert np.abs(read_frames(path)[0] - SEPIA.astype(int)).max() < 4


@pytest.mark.parametrize("bad", [b"not a picture!", jpeg(SMOOTH[0])[:-40], jpeg(GREY[0])])
def test_one_bad_frame_costs_only_itself(tmp_path, bad):
    data = encapsulate([bad if number in (0, 3) else jpeg(frame) for number, frame in enumerate(SMOOTH)])
    path = write_dicom(tmp_path / "a.dcm", SMOOTH, uid.JPEGBaseline8Bit, PixelData=data)
    events = list(open_source(path).events())
    assert [getattr(event, "reason", None) for event in events] == [
        "malformed",
        None,
        None,
        "malformed",
        None,
    ]
    assert events[4].time == 0.16 and np.abs(events[4].pixels - SMOOTH[4].astype(int)).max() < 6


@pytest.mark.parametrize("vector", [[0, 40, 50, 100, 40], [40, 50, 100, 40]])
def test_variable_frame_times_add_up(tmp_path, vector):
    path = write_dicom(tmp_path / "a.dcm", GREY, FrameTimeVector=vector, FrameIncrementPointer=0x00181065)
    assert np.allclose(read_frames(path)[1], [0, 0.04, 0.09, 0.19, 0.23])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"CineRate": 30}, "no frame timing"),
        ({"FrameTime": 0}, "no frame timing"),
        ({"FrameTimeVector": [0, 40]}, "5 frames but 2"),
    ],
)
def test_missing_timing_names_the_setting_that_mends_it(tmp_path, attributes, cause):
    path = write_dicom(tmp_path / "a.dcm", GREY, **{"FrameTime": None} | attributes)
    with pytest.raises(InputError, match=rf"{cause}.*`frame_rate_hz`.*\[dce\]"):
        open_source(path)
    assert np.allclose(read_frames(path, site(dce={"frame_rate_hz": 10}))[1], np.arange(5) / 10)


def test_the_tissue_region_gives_the_scale_and_crop_wherever_it_is_listed(tmp_path):
    regions = [
        region((0, 10, 16, 12), 0.5, spatial_format=4, data_type=10, units=4),
        region((0, 0, 2, 8), 0.07, data_type=13),
        region((4, 4, 8, 8), (0.03, 0.04), data_type=2),
        region((2, 1, 14, 10), (0.03, 0.04)),
    ]
    dce = open_source(write_dicom(tmp_path / "a.dcm", GREY, SequenceOfUltrasoundRegions=regions)).site.dce
    assert (dce.spacing_mm, dce.crop) == ((0.3, 0.4), (2, 1, 14, 10))


def test_of_two_panels_the_crop_chooses_one_and_its_scale(tmp_path):
    path = write_dicom(
        tmp_path / "a.dcm",
        GREY,
        SequenceOfUltrasoundRegions=[region((0, 0, 8, 12)), region((8, 0, 16, 12), 0.03)],
    )
    with pytest.raises(InputError, match=r"\[0, 0, 8, 12\] and \[8, 0, 16, 12\].*`crop`"):
        open_source(path)
    assert open_source(path, site(dce={"crop": [9, 1, 16, 12]})).site.dce.spacing_mm == 0.3
    with pytest.raises(InputError, match="must lie on one"):
        open_source(path, site(dce={"crop": [4, 0, 12, 12]}))


def test_a_crop_outside_the_calibrated_region_needs_the_sites_spacing(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", GREY, SequenceOfUltrasoundRegions=[region((0, 0, 8, 12))])
    with pytest.raises(InputError, match="lies elsewhere"):
        open_source(path, site(dce={"crop": [8, 0, 16, 12]}))
    assert open_source(path, site(dce={"crop": [8, 0, 16, 12], "spacing_mm": 0.4})).site.dce.spacing_mm == 0.4


def test_the_files_spacing_replaces_the_sites_with_a_warning(tmp_path, caplog):
    fitted = open_source(
        write_dicom(tmp_path / "a.dcm", GREY), site(dce={"spacing_mm": 0.15, "shape": [480, 640]})
    ).site
    assert (fitted.dce.spacing_mm, fitted.dce.shape) == (0.2, None)
    assert "replaces the site's" in caplog.text


def test_a_resized_cine_needs_the_sites_spacing(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", GREY, SequenceOfUltrasoundRegions=[region((0, 0, 32, 24))])
    with pytest.raises(InputError, match=r"resized.*`spacing_mm`"):
        open_source(path)
    assert open_source(path, site(dce={"spacing_mm": 0.4})).site.dce.spacing_mm == 0.4


@pytest.mark.parametrize(
    ("syntax", "attributes", "cause"),
    [
        (uid.ExplicitVRLittleEndian, {"NumberOfFrames": 6}, "cut short"),
        (uid.ExplicitVRLittleEndian, {"NumberOfFrames": 4}, "not 4 frames"),
        (uid.ExplicitVRLittleEndian, {"Columns": 15}, "not 5 frames of 15"),
        (uid.ExplicitVRLittleEndian, {"Modality": "MR"}, "not ultrasound"),
        (uid.JPEGBaseline8Bit, {"NumberOfFrames": 6}, "declares 6 frames and holds 5"),
        (uid.JPEGBaseline8Bit, {"PixelData": encapsulate([b"junk"] * 5)}, "no usable frame"),
        (uid.MPEG4HP41, {"PixelData": encapsulate([b"junk"])}, "video"),
        (uid.DeflatedExplicitVRLittleEndian, {}, "deflated"),
    ],
)
def test_a_contradiction_is_named(tmp_path, syntax, attributes, cause):
    with pytest.raises(InputError, match=cause):
        open_source(write_dicom(tmp_path / "a.dcm", GREY, syntax, **attributes))


@pytest.mark.parametrize("lost_bytes", [6, 8, 30])
def test_compressed_frames_that_break_off_are_refused(tmp_path, lost_bytes):
    path = write_dicom(tmp_path / "a.dcm", SMOOTH, uid.JPEGBaseline8Bit)
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    with pytest.raises(InputError, match="cut short"):
        open_source(path)


@pytest.mark.parametrize("table", [True, False])
def test_fragments_that_make_up_too_few_frames_are_refused(tmp_path, table):
    data = encapsulate([jpeg(frame) for frame in SMOOTH[:4]], 2, table)
    with pytest.raises(InputError, match="declares 5 frames and holds 4"):
        open_source(write_dicom(tmp_path / "a.dcm", SMOOTH, uid.JPEGBaseline8Bit, PixelData=data))


def test_signed_pixels_span_0_to_255(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", (GREY.astype(int) - 128).astype(np.int8), PixelRepresentation=1)
    assert np.array_equal(read_frames(path)[0], GREY)
