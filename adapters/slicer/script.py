"""Connects 3D Slicer to a Sonograde service. It needs Slicer's SlicerOpenIGTLink extension.

`sonograde slicer` writes this file with a room's address in its last line. It runs in Slicer's own Python,
and imports nothing of Sonograde.

`SonogradeScene` does all the work in the scene, and `SonogradePanel` only gives it buttons. The operator's
point list and transform are never given to the connector, which would send unplaced points, miss deletions
and refuse a plain transform. Hidden copies are sent instead, whenever a poll finds that they have changed.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import slicer
from vtkmodules.vtkCommonMath import vtkMatrix4x4

SILENCE_S = 3.0
"""The service sends all its results every second. After this long without them, they are cleared."""
POLL_MS = 100

PICTURE_UNDER = {"SonogradeRF": "SonogradeBMode", "SonogradeDCE": "SonogradeContrast"}
"""Each overlay, with the picture that it lies on."""
POINT_LISTS = ("SonogradeTargets", "SonogradeSuggested")
_RAMP = ((30, 125, 235), (190, 190, 185), (255, 110, 30))
"""The console's colours for a probability of 0, 0.5 and 1."""
_MADE_BY_SCRIPT = "Sonograde.MadeByScript"
_CONNECTOR = "vtkMRMLIGTLConnectorNode"
_SILENT = "NO RESULTS: the service is not connected, or has gone silent."


class SonogradeScene:
    """Keeps the service's nodes up to date, and sends it the targets, the registration and commands."""

    def __init__(
        self,
        scene: Any,
        connect: Callable[[], Any],
        registration: str | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`connect` returns a started connector. `registration` is the site file's, if it has one."""
        self._scene, self._connect, self._registration, self._clock = scene, connect, registration, clock
        self.targets: Any = None
        """The operator's point list."""
        self._view: tuple[Any, Any, Any] | None = None
        """The composite node and the slice node that follow a picture, and that picture."""
        self._build()

    @property
    def is_live(self) -> bool:
        """Whether the service is connected, and has sent its results within `SILENCE_S`."""
        connected = self._connector.GetState() == self._connector.StateConnected
        return (
            connected
            and self._last_message_s is not None
            and self._clock() - self._last_message_s < SILENCE_S
        )

    def poll(self) -> None:
        """Bring the scene and the service up to date. Call this several times a second."""
        if any(node.GetScene() is None for node in (self._connector, *self._nodes.values())):
            self._build()  # the scene was closed, or one of these nodes was deleted
        if self.is_live:
            self._send_changes()
            self._follow_plane()
        else:
            self._clear_results()

    def close(self) -> None:
        """Disconnect, and take the service's results out of the scene."""
        self._connector.Stop()
        self._nodes["Sonograde"].RemoveObserver(self._observer)
        for node in (self._connector, *self._nodes.values()):
            if node.GetScene() is not None:
                self._scene.RemoveNode(node)

    # What the service says

    def status(self) -> str:
        """Return the words that tell the operator what is wrong, if anything."""
        if not self.is_live:
            return _SILENT
        health = next((each for each in self._results() if each["type"] == "health"), {})
        problems = list(health.get("problems", ()))
        if self._registration and self.targets is not None and _linear_parent(self.targets) is None:
            problems.insert(0, "Put the point list under its registration, which must be a linear transform.")
        notes = [*(problems or ["The service is well."]), *health.get("notices", ())]
        if any(stream.get("simulated") for stream in health.get("streams", {}).values()):
            notes.append("The model is simulated: its grades and maps say nothing about a patient.")
        return "\n".join(notes)

    def target_names(self) -> list[str]:
        """Return the names of the service's targets, wherever they came from."""
        return list(dict.fromkeys(each["target"] for each in self._results() if "target" in each))

    def show(self, overlay: str, composite_node: Any, slice_node: Any) -> None:
        """Show an overlay on its picture in a slice view, which then follows the image plane."""
        composite_node.SetBackgroundVolumeID(self._nodes[PICTURE_UNDER[overlay]].GetID())
        composite_node.SetForegroundVolumeID(self._nodes[overlay].GetID())
        composite_node.SetForegroundOpacity(0.5)
        self._view = composite_node, slice_node, self._nodes[PICTURE_UNDER[overlay]]
        self._plane: object = None
        self._follow_plane()

    # What the operator does

    def choose_targets(self, point_list: Any) -> None:
        """Send this point list from now on. With None, send no more, and leave the service its targets."""
        self.targets = point_list
        self.send_again()

    def send_again(self) -> None:
        """Send the list and the registration although they have not changed, as after a new case."""
        self._sent_points: object = None
        self._sent_registration: object = None

    def command(self, text: str) -> bool:
        """Send a command once, and return whether that was possible. None is kept to be sent later."""
        if not self.is_live:
            return False
        node = self._scene.AddNewNodeByClass("vtkMRMLTextNode", "SonogradeCommand")
        node.SetText(text)
        self._connector.RegisterOutgoingMRMLNode(node)
        self._connector.PushNode(node)
        self._connector.UnregisterOutgoingMRMLNode(node)
        self._scene.RemoveNode(node)
        return True

    def next_patient(self) -> bool:
        """Start a new case, and let go of the last patient's point list."""
        if sent := self.command("case"):
            self.choose_targets(None)
        return sent

    def _build(self) -> None:
        """Make the nodes before their messages come. The connector fills the node of a device's name."""
        self._connector = self._connect()
        self._nodes: dict[str, Any] = {}
        self._last_message_s: float | None = None
        self._view = None
        self.choose_targets(None)
        for name in PICTURE_UNDER.values():
            self._volume(name).SetDefaultColorMap()
        colours = self._colour_table()
        for name in PICTURE_UNDER:
            display = self._volume(name)
            display.SetAndObserveColorNodeID(colours.GetID())
            display.SetThreshold(1, 255)  # 0 is unknown
            display.SetApplyThreshold(True)
            display.SetInterpolate(False)  # or cancer beside an unknown pixel gains a rim of every colour
        for name in POINT_LISTS:
            results = self._node("vtkMRMLMarkupsFiducialNode", name)
            results.CreateDefaultDisplayNodes()
            results.GetDisplayNode().SetPointLabelsVisibility(True)
            results.SetLocked(True)
            results.SetHideFromEditors(True)
        state = self._node("vtkMRMLTextNode", "Sonograde")
        self._observer = state.AddObserver("ModifiedEvent", self._note_state)
        copy = self._outgoing("vtkMRMLMarkupsFiducialNode", "SlicerTargets")
        copy.CreateDefaultDisplayNodes()
        copy.SetDisplayVisibility(False)
        if self._registration:
            self._outgoing("vtkMRMLLinearTransformNode", self._registration)

    def _node(self, kind: str, name: str, adopt: bool = True) -> Any:
        """Return the node of this name, which is made if need be. A saved scene holds none of these."""
        found = (
            node
            for node in map(self._scene.GetNthNode, range(self._scene.GetNumberOfNodes()))
            if node.IsA(kind) and node.GetName() == name and (adopt or node.GetAttribute(_MADE_BY_SCRIPT))
        )
        node = next(found, None)
        if node is None:
            node = self._scene.AddNewNodeByClass(kind, name)
        node.SetAttribute(_MADE_BY_SCRIPT, "true")
        node.SetSaveWithScene(False)
        self._nodes[name] = node
        return node

    def _outgoing(self, kind: str, name: str) -> Any:
        """Return a hidden node that the connector sends. The operator's own may have the same name."""
        node = self._node(kind, name, adopt=False)
        node.SetHideFromEditors(True)
        self._connector.RegisterOutgoingMRMLNode(node)
        return node

    def _volume(self, name: str) -> Any:
        """Make a volume whose levels 0 to 255 are shown as they are, and return its display node."""
        volume = self._node("vtkMRMLScalarVolumeNode", name)
        volume.CreateDefaultDisplayNodes()
        display = volume.GetDisplayNode()
        display.SetSaveWithScene(False)
        display.SetAutoWindowLevel(False)
        display.SetAutoThreshold(False)
        display.SetWindowLevelMinMax(0, 255)
        return display

    def _colour_table(self) -> Any:
        table = self._node("vtkMRMLColorTableNode", "SonogradeColours")
        table.SetTypeToUser()
        table.SetNumberOfColors(256)
        table.GetLookupTable().SetTableRange(0, 255)
        table.SetColor(0, "unknown", 0, 0, 0, 0)
        for level in range(1, 256):
            probability = (level - 1) / 254
            rgb = [float(np.interp(probability, (0, 0.5, 1), each)) / 255 for each in np.transpose(_RAMP)]
            table.SetColor(level, f"{probability:.3f}", *rgb, 1)
        return table

    def _note_state(self, state: Any, _event: str) -> None:
        """The connector marks the node as modified for every message, even one that repeats the last."""
        if state.GetText():
            self._last_message_s = self._clock()

    def _results(self) -> list[dict[str, Any]]:
        text = self._nodes["Sonograde"].GetText()
        return list(json.loads(text)["results"]) if text else []

    def _clear_results(self) -> None:
        for name in (*PICTURE_UNDER, *PICTURE_UNDER.values()):
            if self._nodes[name].GetImageData() is not None:
                self._nodes[name].SetAndObserveImageData(None)
        for name in POINT_LISTS:
            if self._nodes[name].GetNumberOfControlPoints():
                self._nodes[name].RemoveAllControlPoints()
        if self._nodes["Sonograde"].GetText():
            self._nodes["Sonograde"].SetText("")

    def _send_changes(self) -> None:
        """Send what has changed. A reconnection resends nothing, since the patient may be another by then."""
        if self.targets is None:
            return
        if self.targets.GetScene() is None:  # the list itself was deleted
            self._send_points([])
            self.choose_targets(None)
            return
        if self._registration:
            self._send_registration(self._nodes[self._registration], _linear_parent(self.targets))
        self._send_points(_placed_points(self.targets, in_world=not self._registration))

    def _send_registration(self, copy: Any, matrix: Any) -> None:
        """Without a matrix, tell the service that the last registration no longer holds."""
        numbers = [] if matrix is None else slicer.util.arrayFromVTKMatrix(matrix).tolist()
        if numbers != self._sent_registration:
            copy.SetAttribute("TransformStatus", "INVALID" if matrix is None else "OK")
            copy.SetMatrixTransformToParent(vtkMatrix4x4() if matrix is None else matrix)
            self._connector.PushNode(copy)
            self._sent_registration = numbers

    def _send_points(self, points: list[tuple[str, list[float]]]) -> None:
        if points == self._sent_points:
            return
        copy = self._nodes["SlicerTargets"]
        with slicer.util.NodeModify(copy):  # or the connector would send each half-made list
            copy.RemoveAllControlPoints()
            for label, position in points:
                copy.SetNthControlPointLabel(copy.AddControlPoint(position), label)
        self._connector.PushNode(copy)
        self._sent_points = points

    def _follow_plane(self) -> None:
        """Turn the slice view to the picture's plane, for as long as that view shows the picture."""
        if self._view is None:
            return
        composite, view, picture = self._view
        if picture.GetImageData() is None or composite.GetBackgroundVolumeID() != picture.GetID():
            return
        matrix = vtkMatrix4x4()
        picture.GetIJKToRASMatrix(matrix)
        to_world = slicer.util.arrayFromVTKMatrix(matrix)
        columns, rows, _ = picture.GetImageData().GetDimensions()
        if self._plane == (plane := (to_world.tolist(), columns, rows)):
            return
        self._plane = plane
        across, down = (to_world[:3, axis] / np.linalg.norm(to_world[:3, axis]) for axis in (0, 1))
        slice_to_world = np.eye(4)
        slice_to_world[:3, :3] = np.column_stack([across, -down, np.cross(across, -down)])
        slice_to_world[:, 3] = to_world @ ((columns - 1) / 2, (rows - 1) / 2, 0, 1)
        slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), slice_to_world)
        view.UpdateMatrices()


def _placed_points(point_list: Any, in_world: bool) -> list[tuple[str, list[float]]]:
    """Return the label and position of each point, without the unplaced ones and the one under the mouse."""
    read = point_list.GetNthControlPointPositionWorld if in_world else point_list.GetNthControlPointPosition
    points = []
    for index in range(point_list.GetNumberOfControlPoints()):
        if point_list.GetNthControlPointPositionStatus(index) == point_list.PositionDefined:
            position = [0.0, 0.0, 0.0]
            read(index, position)
            points.append((point_list.GetNthControlPointLabel(index), position))
    return points


def _linear_parent(point_list: Any) -> Any:
    """Return the matrix of all the transforms that a list is under, or None if there is none or it warps."""
    parent, matrix = point_list.GetParentTransformNode(), vtkMatrix4x4()
    if parent is None or not parent.IsTransformToWorldLinear():
        return None
    parent.GetMatrixTransformToWorld(matrix)
    return matrix


def start_connector(scene: Any, host: str, port: int) -> Any:
    """Return a running client connector for this address. A room's scene has others, such as PLUS's."""
    connectors = (
        scene.GetNthNodeByClass(n, _CONNECTOR) for n in range(scene.GetNumberOfNodesByClass(_CONNECTOR))
    )
    same = (
        each
        for each in connectors
        if each.GetType() == each.TypeClient
        and (each.GetServerHostname(), each.GetServerPort()) == (host, port)
    )
    connector = next(same, None)
    if connector is None:
        connector = scene.AddNewNodeByClass(_CONNECTOR, "SonogradeConnector")
        connector.SetSaveWithScene(False)
        connector.SetTypeClient(host, port)
    if connector.GetState() == connector.StateOff:
        connector.Start()
    return connector


class SonogradePanel:
    """A dock in Slicer's window, with the service's state and a button for each command."""

    def __init__(self, room: SonogradeScene) -> None:
        import qt

        self._room = room
        self._status = qt.QLabel()
        self._status.wordWrap = True
        self._status.textFormat = qt.Qt.PlainText
        self._lists = slicer.qMRMLNodeComboBox()
        self._lists.nodeTypes = ["vtkMRMLMarkupsFiducialNode"]
        self._lists.noneEnabled = True
        self._lists.addEnabled = self._lists.removeEnabled = self._lists.selectNodeUponCreation = False
        self._lists.setMRMLScene(slicer.mrmlScene)
        self._lists.setCurrentNode(None)
        # Only the operator's own choice counts. The box moves on to another list when its own is deleted.
        self._lists.connect("nodeActivated(vtkMRMLNode*)", room.choose_targets)
        self._target = qt.QComboBox()
        self._names: list[str] = []
        self._buttons: list[Any] = []

        def buttons(actions: Mapping[str, Callable[[], object]]) -> Any:
            row = qt.QHBoxLayout()
            for words, action in actions.items():
                self._buttons.append(qt.QPushButton(words))
                self._buttons[-1].connect("clicked()", action)
                row.addWidget(self._buttons[-1])
            return row

        body = qt.QWidget()
        form = qt.QFormLayout(body)
        form.addRow(self._status)
        form.addRow("Point list", self._lists)
        form.addRow(buttons({"Send again": room.send_again, "Next patient": self._next_patient}))
        views = {"RF": self._show_action("SonogradeRF"), "Contrast": self._show_action("SonogradeDCE")}
        form.addRow("Red view", buttons(views))
        form.addRow("Target", self._target)
        cores = {
            "Core taken": self._command_action("core {}"),
            "Move last core here": self._command_action("move {}"),
        }
        form.addRow(buttons(cores))
        levels = ("none", "low", "intermediate", "high")
        form.addRow("MRI", buttons({level: self._command_action("mri {} " + level) for level in levels}))
        bolus, undo = self._command_action("bolus"), self._command_action("undo")
        form.addRow(buttons({"Contrast injected": bolus, "Undo last core": undo}))
        self._dock = qt.QDockWidget("Sonograde")
        self._dock.setObjectName("SonogradePanel")
        self._dock.setWidget(body)
        slicer.util.mainWindow().addDockWidget(qt.Qt.RightDockWidgetArea, self._dock)
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self._poll)
        self._timer.start(POLL_MS)

    def close(self) -> None:
        self._timer.stop()
        self._room.close()
        slicer.util.mainWindow().removeDockWidget(self._dock)
        self._dock.deleteLater()

    def _poll(self) -> None:
        self._room.poll()
        self._status.text = self._room.status()
        for button in self._buttons:
            button.enabled = self._room.is_live
        if self._lists.currentNode() is not self._room.targets:
            self._lists.setCurrentNode(self._room.targets)
        if (names := self._room.target_names()) != self._names:
            chosen, self._names = self._target.currentText, names
            self._target.clear()
            self._target.addItems(names)
            self._target.setCurrentIndex(names.index(chosen) if chosen in names else -1)

    def _command_action(self, template: str) -> Callable[[], None]:
        """Return a button's action. `{}` in the command stands for the chosen target."""

        def send() -> None:
            if "{}" in template and not self._target.currentText:
                slicer.util.errorDisplay("Choose a target first.")
            elif not self._room.command(template.format(self._target.currentText)):
                slicer.util.errorDisplay("The command was not sent: the service is not connected.")

        return send

    def _show_action(self, overlay: str) -> Callable[[], None]:
        def show() -> None:
            red = slicer.app.layoutManager().sliceWidget("Red")
            self._room.show(overlay, red.mrmlSliceCompositeNode(), red.mrmlSliceNode())
            red.sliceLogic().FitSliceToAll()

        return show

    def _next_patient(self) -> None:
        question = "End this case? Its targets and results will be cleared."
        if slicer.util.confirmOkCancelDisplay(question) and not self._room.next_patient():
            slicer.util.errorDisplay("The case goes on: the service is not connected.")


def main(host: str, port: int, registration: str | None) -> None:
    """Open the panel, in place of any that an earlier run of this script opened."""
    if not hasattr(slicer, _CONNECTOR):
        slicer.util.errorDisplay(
            "Install the SlicerOpenIGTLink extension, restart Slicer, and run this again."
        )
        return
    if hasattr(slicer, "sonograde_panel"):
        slicer.sonograde_panel.close()
    scene = slicer.mrmlScene
    room = SonogradeScene(scene, lambda: start_connector(scene, host, port), registration)
    slicer.sonograde_panel = SonogradePanel(room)


if __name__ == "__main__":
    main("127.0.0.1", 18945, None)
