"""The model folders that a site names."""

from sonograde.models.folder import Kind, ModelFolder, read_folder
from sonograde.streamer.settings import Settings, StreamSettings


def read_models(site: Settings) -> dict[Kind, ModelFolder]:
    streams: dict[Kind, StreamSettings | None] = {"rf": site.rf, "dce": site.dce}
    return {kind: read_folder(each.model, kind) for kind, each in streams.items() if each and each.model}
