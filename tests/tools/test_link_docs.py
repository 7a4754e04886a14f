"""The examples in the links' pages do what the pages say."""

import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonograde.adapters.site import parse_site
from sonograde.streamer.settings import RfSettings
from support.links import examples


@pytest.mark.parametrize("page", ["connect", "plus", "slicer", "zeromq", "access"])
def test_each_site_file_is_accepted(page):
    assert [parse_site(tomllib.loads(text), page) for text in examples(page, "toml")]


def test_the_device_set_serves_what_its_site_file_reads():
    servers = ElementTree.fromstring(examples("plus", "xml")[0]).findall("PlusOpenIGTLinkServer")
    site = parse_site(tomllib.loads(examples("plus", "toml")[0]), "plus")
    assert [int(server.get("ListeningPort")) for server in servers] == [
        link.address.port for link in site.igtl[:2]
    ]
    image = servers[0].find(".//Image")
    assert site.rf.device == f"{image.get('Name')}_{image.get('EmbeddedTransformToFrame')}"
    scanner = ElementTree.fromstring(examples("plus", "xml")[0]).find(".//Device[@Type='SonixVideo']")
    assert scanner.get("ImageGeometryOutputEnabled") == "TRUE"


def test_transducer_to_probe_puts_a_pixel_where_plus_puts_it():
    names = {}
    exec(examples("plus", "python")[0], names)
    to_probe = np.eye(4)
    to_probe[:3] = np.column_stack([Rotation.from_rotvec((0.4, -1, 2)).as_matrix().round(3), (13, 34, 2)])
    image_to_transducer = np.diag([0.1, 0.1, 0.1, 1])
    image_to_transducer[:2, 3] = -0.1 * 300, -0.1 * 53
    settings = RfSettings(pose="Probe", calibration=names["calibration"](to_probe.ravel(), 0, 0))
    placed = np.reshape(settings.calibration, (4, 4)) @ (100 * 0.1, 200 * 0.1, 0, 1)
    assert placed == pytest.approx(to_probe @ image_to_transducer @ (400, 253, 0, 1), abs=0.1)


def test_a_converted_calibration_puts_a_pixel_where_plus_puts_it():
    names = {}
    exec(examples("plus", "python")[0], names)
    plus = np.eye(4)
    plus[:3, :3] = Rotation.from_rotvec((0.4, -1, 2)).as_matrix() @ [
        [0.15, 0.0003, 0],
        [0, 0.16, 0],
        [0, 0, 0.15],
    ]
    plus[:3, 3] = 13, 34, 2
    settings = RfSettings(pose="Probe", calibration=names["calibration"](plus.ravel(), 300, 53))
    placed = np.reshape(settings.calibration, (4, 4)) @ (100 * 0.15, 200 * 0.16, 0, 1)
    assert placed == pytest.approx(plus @ (400, 253, 0, 1), abs=0.1)
