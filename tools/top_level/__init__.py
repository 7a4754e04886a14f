"""Prostate tissue grading from RF and contrast ultrasound. For research use only.

    analyze          runs a file or an array of frames through the engine
    open_recording   reads a recorded case: its cores, holds and frames
    load_model       reads a model folder
    connect          sends frames to a running service, and yields its results

This folder is installed as the package `sonograde` itself. The code is in `sonograde.tools.api`, and each
name is imported on first use, so that `import sonograde` and the command's help stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "tools.api.analysis": ("Analysis", "analyze"),
    "tools.api.client": ("Client", "connect"),
    "tools.api.maps": ("PlacedMap",),
    "tools.api.model": ("Model", "load_model"),
    "tools.api.recording": ("RecordedCase", "RecordedHold", "open_recording"),
    "models.errors": ("InputError",),
    "streamer.events": ("Frame",),
    "streamer.results": ("Core", "Grade", "Perfusion", "RegionCurve", "Result"),
}
__all__ = [
    "Analysis",
    "Client",
    "Core",
    "Frame",
    "Grade",
    "InputError",
    "Model",
    "Perfusion",
    "PlacedMap",
    "RecordedCase",
    "RecordedHold",
    "RegionCurve",
    "Result",
    "analyze",
    "connect",
    "load_model",
    "open_recording",
]

if TYPE_CHECKING:
    from sonograde.models.errors import InputError
    from sonograde.streamer.events import Frame
    from sonograde.streamer.results import Core, Grade, Perfusion, RegionCurve, Result
    from sonograde.tools.api.analysis import Analysis, analyze
    from sonograde.tools.api.client import Client, connect
    from sonograde.tools.api.maps import PlacedMap
    from sonograde.tools.api.model import Model, load_model
    from sonograde.tools.api.recording import RecordedCase, RecordedHold, open_recording
else:  # a type checker that saw `__getattr__` would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"sonograde.{module}"), name)
        raise AttributeError(f"module 'sonograde' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
