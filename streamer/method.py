"""The interface that a method implements. A method is one way of turning frames into readings and maps.

RF and contrast are the two in `built_in.METHODS`. The site file, the engine, the recording and the export
each take a tuple of methods, and learn all that they need of one from its `Method`. To add a method, write
a `StreamSettings`, a `Stream` and a `Reading`, name them in a `Method`, and add that to the tuple.
tests/test_third_method.py is a whole example.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.streamer.results import Reading
from sonograde.streamer.settings import StreamSettings
from sonograde.streamer.stream import Stream


@dataclass(frozen=True)
class MapSpec:
    """What one of a method's maps holds."""

    name: str
    """The method's name, a dot, and the quantity, as in `rf.malignancy`."""
    unit: str = ""
    range: tuple[float, float] | None = None
    """The values at the ends of its colour scale. Without one, the scale follows the data."""
    is_picture: bool = False
    """This is the grey ultrasound picture, which the method's other maps are drawn over."""
    suggests_targets: bool = False
    """It holds the probability of malignancy, and its suspicious regions are suggested as targets. A method
    that is not `repeatable` suggests them only from a final map."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """All that the rest of Sonograde knows of a method."""

    name: str
    """Names its section of the site file, its stream in `health`, and its models' `kind`."""
    title: str
    """What a sentence for the operator calls it."""
    settings: type[StreamSettings]
    """Validates its section of the site file."""
    load_model: Callable[[ModelFolder], Any]
    """Makes a model from a verified folder, or raises InputError."""
    new_stream: Callable[[Any, Any, bool], Stream]
    """Makes a stream from the settings, the model or None, and whether its readings are for training.
    It raises InputError if the settings are incomplete, or if the model does not suit them."""
    reading: type[Reading]
    maps: tuple[MapSpec, ...]
    warm: Callable[[Any, Any], None] = lambda settings, model: None
    """Compiles or loads every kernel before the service starts, so that no frame waits for one."""
    look_back: Callable[[Any], tuple[float, int]] = lambda settings: (0.0, 1)
    """Gives, from the settings, the seconds and the number of frames that a result reaches back over. The
    replay check cannot verify a result until both have passed since a gap in the recording."""
    repeatable: bool = True
    """Whether the operator can soon repeat a broken measurement: true of a hold, and false of a bolus. If
    false, readings are kept for the rest of the case, and a timestamp that steps back is believed only if the
    next frame confirms it."""
    low_latency: bool = False
    """The operator waits for each frame's readings. `health` reports their latency, and the recorder writes
    in the pause after this method's maps."""
    recorded_map_interval_s: float = 2.0
    """A recording keeps each of its maps this often, and every final one."""
    baseline_s: float = 0.0
    """How long before tissue is recognised the frames still matter. A paused recording holds them back."""

    @property
    def picture(self) -> str | None:
        """The name of the map that its other maps are drawn over."""
        return next((each.name for each in self.maps if each.is_picture), None)

    @property
    def main_map(self) -> str | None:
        """The name of its first map that is not a picture. A case's volume is built from these."""
        return next((each.name for each in self.maps if not each.is_picture), None)


def spec_of(name: str, methods: tuple[Method, ...]) -> MapSpec:
    """Return what its method says of the map with this name. A map that none lists has no unit or range."""
    return next((each for method in methods for each in method.maps if each.name == name), MapSpec(name))


def check_scanner(folder: ModelFolder, scanner: str | None) -> None:
    """Raise InputError unless the model was trained on the site's scanner."""
    if folder.manifest.scanner != scanner:
        site = f"is for {scanner!r}" if scanner else "names no `scanner`"
        raise InputError(
            f"The model in {folder.path} was trained on scanner {folder.manifest.scanner!r}, and the "
            f"site file {site}. A model serves only the scanner that it was trained on."
        )


class ActiveMethod:
    """A method as one site runs it: with its settings and its current model. It outlives the cases."""

    def __init__(self, method: Method, settings: StreamSettings, scanner: str | None, training: bool) -> None:
        self.method, self.settings = method, settings
        self.folder: ModelFolder | None = None
        self.model: Any = None
        self._scanner, self._training = scanner, training

    def use(self, folder: ModelFolder) -> None:
        """Take up a model. One that does not suit the site raises InputError, and changes nothing."""
        check_scanner(folder, self._scanner)
        model = self.method.load_model(folder)
        self.method.new_stream(self.settings, model, self._training)  # which checks it against the settings
        self.folder, self.model = folder, model

    def new_stream(self) -> Stream:
        """Make a stream that has seen no frame."""
        return self.method.new_stream(self.settings, self.model, self._training)

    def warm(self) -> None:
        """Compile or load the kernels that these settings and this model need."""
        self.method.warm(self.settings, self.model)
        import_module("scipy.ndimage")  # Suggestions and exports import it late, which would hold up frames.
