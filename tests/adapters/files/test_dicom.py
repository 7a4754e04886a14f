import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.scanner_files import jpeg, palette, pictures, read_frames, region, site, write_dicom, write_video

GREY, COLOUR = pictures(), pictures(5, (12, 16, 3))
SMOOTH = (np.arange(5)[:, None, None] * 20 + np.add.outer(np.arange(32), np.arange(48)) * 2).astype(np.uint8)
SEPIA = (SMOOTH[..., None] * [1, 0.8, 0.5]).astype(np.uint8)


@pytest.mark.parametrize("frames", [GREY, COLOUR])
@pytest.mark.parametrize(
    "syntax",
    [
        *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless),
        *(uid.DeflatedExplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless),
        uid.HTJ2KLossless,
    ],
)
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


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLosslessSV1]
)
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


def test_fill_bytes_before_a_jpeg_marker_change_nothing(tmp_path):
    padded = encapsulate(
        [jpeg(frame, quality=95).replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1) for frame in SMOOTH]
    )
    plain = write_dicom(tmp_path / "a.dcm", SMOOTH, uid.JPEGBaseline8Bit)
    filled = write_dicom(tmp_path / "b.dcm", SMOOTH, uid.JPEGBaseline8Bit, PixelData=padded)
    assert np.array_equal(read_frames(filled)[0], read_frames(plain)[0])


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
        ({"RecommendedDisplayFrameRate": 30}, "no frame timing"),
        ({"CineRate": 30, "EffectiveDuration": 0.5}, "CineRate is 30.* 10 frames a second"),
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


def test_spacings_that_disagree_need_the_site_to_say_which_wins(tmp_path):
    path, given = write_dicom(tmp_path / "a.dcm", GREY), {"spacing_mm": 0.15, "shape": [480, 640]}
    with pytest.raises(InputError, match=r"0.2 × 0.2 mm.* 0.15.*`trust"):
        open_source(path, site(dce=given))
    fitted = open_source(path, site(dce=given | {"trust": "file"})).site
    assert (fitted.dce.spacing_mm, fitted.dce.shape) == (0.2, None)
    assert open_source(path, site(dce=given | {"trust": "site"})).site.dce.spacing_mm == 0.15


def test_a_resized_cine_needs_the_sites_spacing(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", GREY, SequenceOfUltrasoundRegions=[region((0, 0, 32, 24))])
    with pytest.raises(InputError, match=r"resized.*`spacing_mm`"):
        open_source(path)
    assert open_source(path, site(dce={"spacing_mm": 0.4})).site.dce.spacing_mm == 0.4


@pytest.mark.parametrize(
    ("syntax", "attributes", "cause"),
    [
        (uid.ExplicitVRLittleEndian, {"NumberOfFrames": 6}, "not 6 frames"),
        (uid.ExplicitVRLittleEndian, {"NumberOfFrames": 4}, "not 4 frames"),
        (uid.ExplicitVRLittleEndian, {"Columns": 15}, "not 5 frames of 15"),
        (uid.ExplicitVRLittleEndian, {"Modality": "MR"}, "not ultrasound"),
        (uid.JPEGBaseline8Bit, {"NumberOfFrames": 6}, "declares 6 frames and holds 5"),
        (uid.JPEGBaseline8Bit, {"PixelData": encapsulate([b"junk"] * 5)}, "no usable frame"),
        (uid.MPEG4HP41, {"PixelData": encapsulate([b"junk"])}, "damaged"),
    ],
)
def test_a_contradiction_is_named(tmp_path, syntax, attributes, cause):
    with pytest.raises(InputError, match=cause):
        open_source(write_dicom(tmp_path / "a.dcm", GREY, syntax, **attributes))


@pytest.mark.parametrize(
    ("syntax", "attributes", "lost_bytes", "kept"),
    [
        (uid.JPEGBaseline8Bit, {}, 6, 5),
        (uid.JPEGBaseline8Bit, {}, 30, 4),
        (uid.JPEGBaseline8Bit, {"PixelData": encapsulate([jpeg(frame) for frame in SMOOTH], 3)}, 30, 4),
        (uid.RLELossless, {}, 30, 4),
        (uid.ExplicitVRLittleEndian, {}, 2000, 3),
    ],
)
def test_a_cine_that_is_cut_short_gives_its_good_frames(
    tmp_path, caplog, syntax, attributes, lost_bytes, kept
):
    path = write_dicom(tmp_path / "a.dcm", SMOOTH, syntax, **attributes)
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    events = list(open_source(path).events())
    assert [getattr(event, "reason", "") for event in events] == [""] * kept + ["malformed"] * (5 - kept)
    assert np.abs([event.pixels for event in events[:kept]] - SMOOTH[:kept].astype(int)).max() < 6
    assert (f"lost {5 - kept} of its 5 frames" in caplog.text) == (kept < 5)


@pytest.mark.parametrize("table", [True, False])
def test_fragments_that_make_up_too_few_frames_are_refused(tmp_path, table):
    data = encapsulate([jpeg(frame) for frame in SMOOTH[:4]], 2, table)
    with pytest.raises(InputError, match="declares 5 frames and holds 4"):
        open_source(write_dicom(tmp_path / "a.dcm", SMOOTH, uid.JPEGBaseline8Bit, PixelData=data))


def test_signed_pixels_span_0_to_255(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", (GREY.astype(int) - 128).astype(np.int8), PixelRepresentation=1)
    assert np.array_equal(read_frames(path)[0], GREY)


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_needs_neither_preamble_nor_suffix(tmp_path, implicit):
    cine = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", GREY))
    pydicom.dcmwrite(tmp_path / "IM1", Dataset(cine), implicit_vr=implicit, little_endian=True)
    assert b"DICM" not in (tmp_path / "IM1").read_bytes()
    assert np.array_equal(read_frames(tmp_path / "IM1")[0], GREY)


def test_partial_ybr_is_stretched_to_the_full_range(tmp_path):
    luma = np.rint(16 + SMOOTH * (219 / 255)).astype(np.uint8).reshape(5, -1, 2)
    data = np.concatenate([luma, np.full_like(luma, 128)], axis=2).tobytes()
    path = write_dicom(tmp_path / "a.dcm", SEPIA, PhotometricInterpretation="YBR_PARTIAL_422", PixelData=data)
    assert np.abs(read_frames(path)[0] - SMOOTH.astype(int)).max() <= 1


def without_jfif(data):
    return data[:2] + data[20:]


@pytest.mark.parametrize("tint", [[1, 1, 1], [1, 0.8, 0.5]])
def test_a_wrong_colour_tag_is_overruled_with_a_warning(tmp_path, caplog, tint):
    rgb = (SMOOTH[..., None] * tint).astype(np.uint8)
    ybr = convert_color_space(rgb, "RGB", "YBR_FULL")
    unmarked = encapsulate([without_jfif(jpeg(frame, quality=95, subsampling=0)) for frame in rgb])
    for syntax, data in ((uid.JPEGBaseline8Bit, unmarked), (uid.ExplicitVRLittleEndian, ybr.tobytes())):
        caplog.clear()
        path = write_dicom(tmp_path / "a.dcm", rgb, syntax, PhotometricInterpretation="RGB", PixelData=data)
        assert np.abs(read_frames(path)[0] - ybr[..., 0].astype(int)).max() < 3
        assert "tagged RGB" in caplog.text
    assert np.array_equal(read_frames(path, site(dce={"colour_model": "rgb"}))[0], ybr)
    path = write_dicom(tmp_path / "a.dcm", rgb, PhotometricInterpretation="YBR_FULL_422")
    assert np.array_equal(read_frames(path)[0], rgb)


def test_a_tinted_palette_gives_its_index_and_any_other_its_colours(tmp_path):
    amber = np.arange(256)[:, None] * [1, 0.8, 0.4]
    assert np.array_equal(read_frames(write_dicom(tmp_path / "a.dcm", GREY, **palette(amber)))[0], GREY)
    shuffled = np.random.default_rng(0).permutation(amber.astype(int))
    path = write_dicom(tmp_path / "a.dcm", GREY, **palette(shuffled))
    assert np.array_equal(read_frames(path)[0], shuffled[GREY])
    assert np.array_equal(read_frames(path, site(dce={"colour_model": "index"}))[0], GREY)


def test_deep_pixels_are_scaled_by_their_window_and_refused_if_they_do_not_fit(tmp_path):
    wide = GREY.astype(np.uint16)
    path = write_dicom(tmp_path / "a.dcm", wide, WindowCenter=128, WindowWidth=256)
    assert np.allclose(read_frames(path)[0], GREY)
    for window in ({}, {"WindowCenter": 50, "WindowWidth": 100}):
        path = write_dicom(tmp_path / "a.dcm", wide, **window)
        with pytest.raises(InputError, match=r"`values = \[0, 255\]`"):
            read_frames(path)
        assert np.array_equal(read_frames(path, site(dce={"values": [0, 255]}))[0], GREY)


@pytest.mark.parametrize(("name", "fragments"), [("a.mp4", 1), ("a.mp4", 3), ("a.ts", 1), ("a.h264", 1)])
def test_wrapped_h264_is_timed_by_the_header(tmp_path, name, fragments):
    data = encapsulate([write_video(tmp_path / name, SMOOTH, crf="8").read_bytes()], fragments)
    header = {"PixelData": data, "FrameTime": 250, "PhotometricInterpretation": "YBR_PARTIAL_420"}
    read, times = read_frames(write_dicom(tmp_path / "a.dcm", SEPIA, uid.MPEG4HP41, **header))
    assert np.abs(read - SMOOTH.astype(int)).mean() < 1.5 and np.allclose(times, np.arange(5) / 4)


def test_the_cine_rate_times_a_file_that_has_nothing_better(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", GREY, FrameTime=None, CineRate=10)
    assert np.allclose(read_frames(path)[1], np.arange(5) / 10)


def test_a_vector_of_times_may_be_over_64_kib(tmp_path):
    steps = [0, *[40.123456789012] * 4999]
    with pytest.warns(UserWarning, match="64 k"):
        path = write_dicom(tmp_path / "a.dcm", pictures(5000, (2, 2)), FrameTime=None, FrameTimeVector=steps)
    assert np.allclose(read_frames(path)[1], np.cumsum(steps) / 1000)


def test_per_frame_groups_give_the_times_the_spacing_and_a_zoom(tmp_path):
    def group(second, mm):
        whole, content, measures = Dataset(), Dataset(), Dataset()
        content.FrameAcquisitionDateTime, measures.PixelSpacing = f"200001011000{second:09.6f}", [mm, mm]
        whole.FrameContentSequence, whole.PixelMeasuresSequence = [content], [measures]
        return whole

    seconds = [0, 0.1, 0.25, 0.3, 0.4]
    groups = list(map(group, seconds, [0.3, 0.3, 0.3, 0.6, 0.6]))
    header = {
        "FrameTime": None,
        "SequenceOfUltrasoundRegions": None,
        "PerFrameFunctionalGroupsSequence": groups,
    }
    source = open_source(write_dicom(tmp_path / "a.dcm", GREY, **header))
    frames = list(source.events())
    assert np.allclose([frame.time for frame in frames], seconds) and source.site.dce.spacing_mm == 0.3
    assert frames[0].scanner_settings == frames[2].scanner_settings != frames[3].scanner_settings


def test_a_damaged_lossless_frame_costs_only_itself(tmp_path):
    packed = [imagecodecs.jpeg8_encode(frame, lossless=True) for frame in SMOOTH]
    packed[1], packed[3] = packed[1][:-100], imagecodecs.jpeg8_encode(GREY[0], lossless=True)
    path = write_dicom(tmp_path / "a.dcm", SMOOTH, uid.JPEGLosslessSV1, PixelData=encapsulate(packed))
    assert np.array_equal(read_frames(path)[0], SMOOTH[::2])
