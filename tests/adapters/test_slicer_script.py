"""The script's scene logic, on Slicer's own libraries. Their lack of a connector is made up by a stand-in."""

import ast
import json
from types import SimpleNamespace

import numpy as np
import pytest
import slicer
from click.testing import CliRunner
from scipy.linalg import block_diag
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonMath import vtkMatrix4x4
from vtkmodules.vtkCommonTransforms import vtkThinPlateSplineTransform

from sonograde.adapters.links.igtl import devices
from sonograde.adapters.slicer import script
from sonograde.tools.cli import cli
from support import igtl
from support.links import grade, health, igtl_rig, picture, scene

OBLIQUE = np.array([[0.6, 0, 0.8, 5], [0, 1, 0, -6], [-0.8, 0, 0.6, 7], [0, 0, 0, 1]])
WELL = json.dumps({"results": [{"type": "health", "problems": []}]})


class Connector:
    """Behaves as SlicerOpenIGTLink's source says.

    It takes only linear transforms, sends every point in local coordinates, and sends by itself when a
    point or a matrix is modified. An incoming message goes to the node that has the device's name.
    """

    StateOff, StateWaitConnection, StateConnected = range(3)
    TypeServer, TypeClient = 1, 2

    def __init__(self, mrml, address=None):
        self.mrml, self.address, self.state = mrml, address, self.StateOff
        self.sent, self._observers = [], {}

    def GetScene(self):
        return self.mrml

    def GetState(self):
        return self.state

    def GetType(self):
        return self.TypeClient

    def GetServerHostname(self):
        return self.address[0]

    def GetServerPort(self):
        return self.address[1]

    def SetSaveWithScene(self, _):
        pass

    def SetTypeClient(self, *address):
        self.address = address

    def Start(self):
        self.state = self.StateConnected

    def RegisterOutgoingMRMLNode(self, node):
        event = {
            "MarkupsFiducial": slicer.vtkMRMLMarkupsNode.PointModifiedEvent,
            "LinearTransform": slicer.vtkMRMLTransformNode.TransformModifiedEvent,
            "Text": slicer.vtkMRMLTextNode.TextModifiedEvent,
        }[node.GetNodeTagName()]
        self._observers[node] = node.AddObserver(event, lambda *_: self.PushNode(node))

    def UnregisterOutgoingMRMLNode(self, node):
        node.RemoveObserver(self._observers.pop(node))

    def PushNode(self, node):
        assert node in self._observers
        if node.IsA("vtkMRMLTextNode"):
            content = node.GetText()
        elif node.IsA("vtkMRMLTransformNode"):
            valid = node.GetAttribute("TransformStatus") == "OK"
            content = slicer.util.arrayFromTransformMatrix(node).round(6).tolist() if valid else "INVALID"
        else:
            content = {
                node.GetNthControlPointLabel(n): np.round(node.GetNthControlPointPosition(n), 6).tolist()
                for n in range(node.GetNumberOfControlPoints())
            }
        self.sent.append((node.GetName(), content))

    def receive_state(self, text):
        node = self.mrml.GetFirstNode("Sonograde", "vtkMRMLTextNode")
        node.SetText(text)
        node.Modified()

    def receive(self, message):
        if message.message_type == "STRING":
            self.receive_state(message.string)
        elif message.message_type == "IMAGE":
            node = self.mrml.GetFirstNode(message.device_name, "vtkMRMLScalarVolumeNode")
            node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(message.ijk_to_world_matrix))
            slicer.util.updateVolumeFromArray(node, message.image)
        elif message.message_type == "POINT":
            node = self.mrml.GetFirstNode(message.device_name, "vtkMRMLMarkupsFiducialNode")
            node.RemoveAllControlPoints()
            for label, position in zip(message.names, message.positions, strict=True):
                node.AddControlPoint(position, label)


class Slicer:
    """A scene with the script running in it, and a clock that the test sets."""

    def __init__(self, registration=None):
        self.mrml, self.now = slicer.vtkMRMLScene(), 0.0
        self.connector = Connector(self.mrml)
        self.connector.Start()
        self.room = script.SonogradeScene(self.mrml, lambda: self.connector, registration, lambda: self.now)
        self.connector.receive_state(WELL)

    def node(self, name):
        return self.mrml.GetFirstNodeByName(name)

    def point_list(self, **points):
        node = self.mrml.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "F")
        for label, position in points.items():
            node.AddControlPoint(position, label)
        self.room.choose_targets(node)
        return node

    def put_under(self, node, matrix, name="Transform"):
        transform = self.mrml.AddNewNodeByClass("vtkMRMLTransformNode", name)
        transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
        node.SetAndObserveTransformNodeID(transform.GetID())
        return transform

    def poll(self):
        """Return what has been sent since the last call. A message that merely comes twice is listed once."""
        self.room.poll()
        sent, self.connector.sent = self.connector.sent, []
        return [each for n, each in enumerate(sent) if each not in sent[max(n - 1, 0) : n]]

    def results_shown(self):
        volumes = [name for pair in script.PICTURE_UNDER.items() for name in pair]
        labels = [
            points.GetNthControlPointLabel(n)
            for points in map(self.node, script.POINT_LISTS)
            for n in range(points.GetNumberOfControlPoints())
        ]
        return (
            [name for name in volumes if self.node(name).GetImageData()] + labels + self.room.target_names()
        )


@pytest.fixture(scope="module")
def messages():
    """What the real link sends a viewer while it has a grade and an oblique map."""
    to_world = OBLIQUE @ np.diag([0.5, 0.5, 1, 1])
    malignancy = np.array([[np.nan, 1, 1, 0, 0, np.nan]] * 4, np.float32)
    maps = (
        picture(index_to_world=to_world),
        picture("rf.malignancy", pixels=malignancy, index_to_world=to_world),
    )
    with igtl_rig() as rig:
        rig.publish(scene("T1"), grade(), health("The disk is full."), *maps)
        with igtl.Peer.connect(rig.port) as peer:
            peer.until("SonogradeBMode")
            return list(peer.latest.values())


def showing(messages):
    app = Slicer()
    for message in messages:
        app.connector.receive(message)
    app.poll()
    return app


@pytest.mark.parametrize("how", ["hung", "disconnected"])
def test_results_are_cleared_when_the_service_goes_silent_and_return_with_it(messages, how):
    app = showing(messages)
    app.node("SonogradeSuggested").AddControlPoint((1, 2, 3), "S1")
    shown = app.results_shown()
    assert {"SonogradeRF", "SonogradeBMode", "T1: GS>=4+3 (12/20) [simulated]", "T1"} <= set(shown)
    assert app.room.status() == "The disk is full."
    if how == "hung":
        app.now += 3.1
    else:
        app.connector.state = Connector.StateWaitConnection
    for _ in range(2):
        app.poll()
        assert app.results_shown() == [] and app.room.status().startswith("NO RESULTS")
    app.connector.Start()
    for message in messages:
        app.connector.receive(message)
    app.poll()
    assert app.results_shown() == [each for each in shown if each != "S1"]


def test_the_script_knows_every_device_that_a_viewer_shows():
    known = {*script.POINT_LISTS, *script.PICTURE_UNDER, *script.PICTURE_UNDER.values()}
    assert set(devices.OUTPUTS) - {devices.STATE, devices.STATUS} <= known


def test_a_state_that_only_repeats_itself_keeps_the_results(messages):
    app = showing(messages)
    for _ in range(5):
        app.now += 1
        app.connector.receive_state(app.node("Sonograde").GetText())
        app.poll()
    assert "SonogradeRF" in app.results_shown()


def test_slicers_own_reslicing_shows_only_the_maps_colours_in_the_maps_plane(messages):
    app = showing(messages)
    logic = slicer.vtkMRMLSliceLogic()
    logic.SetMRMLScene(app.mrml)
    view = logic.AddSliceNode("Red")
    view.SetDimensions(80, 80, 1)
    view.SetFieldOfView(4, 4, 1)
    app.room.show("SonogradeRF", logic.GetSliceCompositeNode(), view)
    app.poll()
    output = logic.GetForegroundLayer().GetImageDataConnection().GetProducer()
    output.Update()
    rgba = vtk_to_numpy(output.GetOutput().GetPointData().GetScalars())
    seen = rgba[rgba[:, 3] > 0, :3]
    assert np.unique(seen, axis=0) == pytest.approx(np.array([[30, 125, 235], [255, 110, 30]]), abs=3)
    assert len(seen) == pytest.approx(40 * 40, rel=0.06)  # 4 × 4 known pixels of 0.5 mm, at 20 to the mm


def test_a_list_is_sent_whole_when_it_changes_and_without_unplaced_points():
    app = Slicer()
    points = app.point_list(A=(1, 2, 3), B=(4, 5, 6), Unplaced=(0, 0, 0), Preview=(9, 9, 9))
    points.UnsetNthControlPointPosition(2)
    points.SetNthControlPointPosition(3, 9, 9, 9, points.PositionPreview)
    assert app.poll() == [("SlicerTargets", {"A": [1, 2, 3], "B": [4, 5, 6]})]
    points.SetNthControlPointPosition(3, 8, 8, 8, points.PositionPreview)
    assert app.poll() == []
    points.RemoveNthControlPoint(0)
    assert app.poll() == [("SlicerTargets", {"B": [4, 5, 6]})]
    app.mrml.RemoveNode(points)
    assert app.poll() == [("SlicerTargets", {})]


def test_without_a_registration_in_the_site_file_points_are_sent_in_the_world():
    app = Slicer()
    app.put_under(app.point_list(A=(10, 0, 0)), OBLIQUE)
    assert app.poll() == [("SlicerTargets", {"A": [11, -6, -1]})]


def test_a_chain_of_plain_transforms_is_sent_as_one_linear_registration():
    app = Slicer("MRToReference")
    inner = app.put_under(app.point_list(A=(10, 0, 0)), OBLIQUE, "MRToReference")
    outer = app.put_under(inner, block_diag(OBLIQUE[:3, :3].T, 1))
    shifted = [[1, 0, 0, -2.6], [0, 1, 0, -6], [0, 0, 1, 8.2], [0, 0, 0, 1]]
    assert app.poll() == [("MRToReference", shifted), ("SlicerTargets", {"A": [10, 0, 0]})]
    outer.SetMatrixTransformToParent(vtkMatrix4x4())
    assert app.poll() == [("MRToReference", OBLIQUE.tolist())]
    assert not inner.GetHideFromEditors()


@pytest.mark.parametrize("how", ["warps", "removed"])
def test_a_registration_that_is_not_linear_is_withdrawn(how):
    app = Slicer("MR")
    points = app.point_list(A=(10, 0, 0))
    transform = app.put_under(points, OBLIQUE)
    app.poll()
    if how == "warps":
        transform.SetAndObserveTransformToParent(vtkThinPlateSplineTransform())
    else:
        points.SetAndObserveTransformNodeID(None)
    assert app.poll() == [("MR", "INVALID")]
    assert "linear transform" in app.room.status()


def test_a_command_is_sent_once_and_never_later():
    app = Slicer()
    assert app.room.command("core T1")
    assert app.connector.sent == [("SonogradeCommand", "core T1")] and app.node("SonogradeCommand") is None
    app.poll()
    app.now += 5
    assert not app.room.command("bolus")
    app.connector.receive_state(WELL)
    assert app.poll() == []


def test_an_edit_waits_for_the_service_but_a_reconnection_alone_sends_nothing():
    app = Slicer()
    points = app.point_list(A=(1, 2, 3))
    app.poll()
    for label, expected in (("A", []), ("B", [("SlicerTargets", {"B": [1, 2, 3]})])):
        app.now += 5
        points.SetNthControlPointLabel(0, label)
        assert app.poll() == []
        app.connector.receive_state(WELL)
        assert app.poll() == expected


def test_the_last_patients_list_does_not_reach_the_next():
    app = Slicer()
    points = app.point_list(A=(1, 2, 3))
    app.poll()
    assert app.room.next_patient()
    points.SetNthControlPointPosition(0, 3, 2, 1)
    assert app.poll() == [("SonogradeCommand", "case")]


def test_a_closed_scene_is_set_up_again_and_a_saved_one_holds_no_results(messages):
    app = showing(messages)
    app.mrml.SetSaveToXMLString(True)
    app.mrml.Commit()
    assert "Sonograde" not in app.mrml.GetSceneXMLString()
    app.mrml.Clear()
    assert app.poll() == []
    for message in messages:
        app.connector.receive(message)
    assert app.room.is_live and not app.node("SonogradeRF").GetDisplayNode().GetInterpolate()


def test_the_connector_is_chosen_by_its_address_and_made_only_once():
    connectors = [Connector(None, ("127.0.0.1", 18944))]
    mrml = SimpleNamespace(
        GetNumberOfNodesByClass=lambda _: len(connectors),
        GetNthNodeByClass=lambda n, _: connectors[n],
        AddNewNodeByClass=lambda *_: connectors.append(Connector(None)) or connectors[-1],
    )
    assert script.start_connector(mrml, "127.0.0.1", 18945) is script.start_connector(
        mrml, "127.0.0.1", 18945
    )
    assert [(each.GetServerPort(), each.state) for each in connectors] == [(18944, 0), (18945, 2)]


def test_the_command_writes_the_script_for_the_viewers_link(tmp_path):
    site, out = tmp_path / "site.toml", tmp_path / "room.py"
    arguments = ["slicer", "--site", str(site), "--out", str(out)]
    site.write_text('registration = "MR\'s"\n[[igtl]]\nconnect = "127.0.0.1:18944"\n')
    refused = CliRunner().invoke(cli, arguments)
    assert refused.exit_code == 2 and "`listen" in refused.output
    site.write_text(site.read_text() + '[[igtl]]\nlisten = "127.0.0.1:19000"\n')
    assert CliRunner().invoke(cli, arguments).exit_code == 0
    written = ast.parse(out.read_text(encoding="ascii"), feature_version=(3, 9))  # Slicer 5.8's Python
    assert ast.unparse(written.body[-1].body) == "main('127.0.0.1', 19000, \"MR's\")"
