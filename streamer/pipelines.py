"""Builds each stream with its model."""

from collections.abc import Mapping

from sonograde.models.dce.model import DceModel
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind, ModelFolder
from sonograde.models.rf.model import RfModel
from sonograde.streamer.dce import stream as dce
from sonograde.streamer.rf import stream as rf
from sonograde.streamer.settings import DceSettings, RfSettings, Settings
from sonograde.streamer.stream import Stream


class Pipelines:
    """Raises InputError for a model that does not suit the site, and then changes nothing."""

    def __init__(self, settings: Settings, models: Mapping[Kind, ModelFolder], training: bool) -> None:
        self.settings: dict[Kind, RfSettings | DceSettings] = {}
        if settings.rf:
            self.settings["rf"] = settings.rf
        if settings.dce:
            self.settings["dce"] = settings.dce
        self.folders: dict[Kind, ModelFolder] = {}
        self._scanner, self._training = settings.scanner, training
        self._rf: RfModel | None = None
        self._dce: DceModel | None = None
        for kind in self.settings.keys() & models.keys():
            self.use(kind, models[kind])

    def use(self, kind: Kind, folder: ModelFolder) -> None:
        if folder.manifest.scanner != self._scanner:
            site = f"is for {self._scanner!r}" if self._scanner else "names no `scanner`"
            raise InputError(
                f"The model in {folder.path} was trained on scanner {folder.manifest.scanner!r}, and the "
                f"site file {site}. A model serves only the scanner that it was trained on."
            )
        settings = self.settings[kind]
        if isinstance(settings, RfSettings):
            rf.RfStream(settings, model := RfModel(folder))
            self._rf = model
        else:
            self._dce = dce.DceStream(settings, DceModel(folder)).model
        self.folders[kind] = folder

    def new_stream(self, kind: Kind) -> Stream:
        settings = self.settings[kind]
        if isinstance(settings, RfSettings):
            return rf.RfStream(settings, self._rf, training=self._training)
        return dce.DceStream(settings, self._dce)

    def hand_over(self, stream: Stream) -> bool:
        """Give a running stream the current model. False if what it holds was measured another way."""
        return stream.change_model(self._dce if isinstance(stream, dce.DceStream) else self._rf)

    def warm(self) -> None:
        """Compile or load every kernel, so that no frame waits for one."""
        for settings in self.settings.values():
            if isinstance(settings, RfSettings):
                rf.warm(settings, self._rf)
            else:
                dce.warm(settings, self._dce)
