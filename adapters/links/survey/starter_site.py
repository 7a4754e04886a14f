"""Writes a first site file for the devices on a link. What the link cannot tell is marked, never guessed.

tomli-w writes the settings that the link gave. It cannot write comments, so the rest is a template.
"""

from collections.abc import Sequence

import tomli_w

from sonograde.adapters.links.survey.tally import SurveyedDevice


def toml_line(key: str, value: str | float) -> str:
    """Return one setting as TOML that is also safe to show in a terminal, whatever a peer has sent."""
    line = tomli_w.dumps({key: value}).removesuffix("\n")
    # TOML lets some control characters stand, such as those that reverse the direction of text.
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in line)


def quoted(text: str) -> str:
    """Return text as a TOML string that is safe to show in a terminal."""
    return toml_line("text", text).removeprefix("text = ")


def starter_site(devices: Sequence[SurveyedDevice], link: str) -> str:
    """Return the site file's text. `link` is the section for the link itself."""
    frames = sorted((each for each in devices if each.shape and each.name), key=lambda each: -each.count)
    rf = [each for each in frames if each.samples or (each.dtype != "uint8" and len(each.shape or ()) == 2)]
    pictures = [each for each in frames if each not in rf]
    poses = [quoted(each.name) for each in devices if each.valid is not None]
    sections = [
        "# A starter site file. Complete each line marked FILL IN, and remove its first #.\n"
        '# scanner = "NAME"  # FILL IN: a model serves only the scanner that it was trained on'
    ]
    if rf:
        sections.append(_rf(rf[0]) + _tracking(poses))
    if pictures:
        sections.append(_contrast(pictures[0]) + _tracking(poses))
    sections.append(link)
    if "connect" in link:
        sections.append('[[igtl]]\nlisten = "127.0.0.1:18945"  # for the viewer: targets in, results out')
    return "\n\n".join([*sections, '[console]\nlisten = "127.0.0.1:8080"'])


def _rf(device: SurveyedDevice) -> str:
    shape = f"shape = {list(device.shape or ())}"
    lines = [
        "[rf]",
        toml_line("device", device.name),
        toml_line("frame_rate_hz", float(f"{device.rate_hz:.3g}")) + "  # as measured"
        if device.rate_hz
        else "# frame_rate_hz = ?  # FILL IN: too few frames came to measure it",
        toml_line("samples", device.samples) + "  # as the sender labels it, which may be wrong"
        if device.samples
        else '# samples = "?"  # FILL IN: real, iq_interleaved or iq_rows',
        toml_line("orientation", device.orientation) + "  # as the sender labels it"
        if device.orientation
        else '# orientation = "FM"  # NM if depth runs backwards, U in place of M if mirrored',
        f'# geometry = {{ kind = "convex", radius_mm = [?, ?], angle_deg = [?, ?], {shape} }}  # FILL IN',
        f'# geometry = {{ kind = "linear", width_mm = ?, depth_mm = [?, ?], {shape} }}  # or this',
    ]
    return "\n".join(lines)


def _contrast(device: SurveyedDevice) -> str:
    lines = [
        '[dce]  # if the picture is only B-mode, remove this section, or make it [rf] with samples = "bmode"',
        toml_line("device", device.name),
        f"shape = {list(device.shape or ())[:2]}",
        f"spacing_mm = {[float(f'{step:.4g}') for step in device.spacing_mm]}  # as the sender states it"
        if device.spacing_mm
        else "# spacing_mm = ?  # FILL IN: the size of a pixel",
        "# dynamic_range_db = ?  # FILL IN: from the scanner's screen",
        "# origin_px = [?, ?]  # FILL IN: the column and row where the probe's axis meets its face",
        "# crop = [left, top, right, bottom]  # the contrast panel, if the picture holds more",
        '# flip = "y"  # if the probe is shown at the bottom',
    ]
    return "\n".join(lines)


def _tracking(poses: Sequence[str]) -> str:
    if not poses:
        return ""
    likeliest = next((name for name in poses if "probe" in name.lower()), poses[0])
    return (
        f"\n# pose = {likeliest}  # FILL IN if the probe is tracked: one of {', '.join(poses)}"
        "\n# calibration = [16 numbers]  # FILL IN with `pose`: image plane (mm) to probe, row by row"
    )
