"""A first site file for the devices on a link. What the link cannot tell is marked, never guessed."""

from collections.abc import Sequence

from sonograde.adapters.links.survey.tally import Device


def quoted(text: str) -> str:
    """A TOML string, which is also safe to show in a terminal."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in escaped) + '"'


def starter_site(devices: Sequence[Device], link: str) -> str:
    """`link` is the section for the link itself."""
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


def _rf(device: Device) -> str:
    shape = f"shape = {list(device.shape or ())}"
    lines = [
        "[rf]",
        f"device = {quoted(device.name)}",
        f"frame_rate_hz = {device.rate_hz:.3g}  # as measured"
        if device.rate_hz
        else "# frame_rate_hz = ?  # FILL IN: too few frames came to measure it",
        f'samples = "{device.samples}"  # as the sender labels it, which may be wrong'
        if device.samples
        else '# samples = "?"  # FILL IN: real, iq_interleaved or iq_rows',
        f'orientation = "{device.orientation}"  # as the sender labels it'
        if device.orientation
        else '# orientation = "FM"  # NM if depth runs backwards, U in place of M if mirrored',
        f'# geometry = {{ kind = "convex", radius_mm = [?, ?], angle_deg = [?, ?], {shape} }}  # FILL IN',
        f'# geometry = {{ kind = "linear", width_mm = ?, depth_mm = [?, ?], {shape} }}  # or this',
    ]
    return "\n".join(lines)


def _contrast(device: Device) -> str:
    lines = [
        '[dce]  # if the picture is only B-mode, remove this section, or make it [rf] with samples = "bmode"',
        f"device = {quoted(device.name)}",
        f"shape = {list(device.shape or ())[:2]}",
        "# spacing_mm = ?  # FILL IN: the size of a pixel",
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
