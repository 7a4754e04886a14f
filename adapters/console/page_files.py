"""The page's files, held in memory so that a slow disk cannot stall the console."""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import PurePath

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sonograde.adapters.anatomy.files import MAX_ANATOMY_BYTES, SUFFIXES
from sonograde.adapters.console.controls import LIFETIME_S
from sonograde.adapters.console.feed import STALL_S
from sonograde.adapters.console.queries import MAX_REGION_CORNERS
from sonograde.models.dce.parameters import UNITS
from sonograde.streamer.limits import MAX_NAME_CHARS
from sonograde.streamer.stream import PLANE_TOLERANCE_MM

# `mimetypes` asks the Windows registry, which often calls JavaScript plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def read_page_files(review: bool = False) -> dict[str, bytes]:
    """Return the files by name. `facts.js` is made here, from constants that the page shares with Python."""
    facts = {
        "review": review,
        "units": UNITS,
        "command_lifetime_s": LIFETIME_S,
        "anatomy_suffixes": sorted(SUFFIXES),
        "max_file_bytes": MAX_ANATOMY_BYTES,
        "max_region_corners": MAX_REGION_CORNERS,
        "max_name_characters": MAX_NAME_CHARS,
        "plane_tolerance_mm": PLANE_TOLERANCE_MM,
        "stall_s": STALL_S,
    }
    folder = files(__package__) / "page"
    stored = {file.name: file.read_bytes() for file in folder.iterdir() if _media_type(file.name)}
    return stored | {"facts.js": f"export default {json.dumps(facts)};\n".encode()}


def page_route(page_files: Mapping[str, bytes]) -> Route:
    """Return the route that serves these files. It matches every address, so it comes last."""

    async def answer(request: Request) -> Response:
        name = request.path_params["name"] or "index.html"
        if name not in page_files:
            raise HTTPException(404)
        return Response(page_files[name], media_type=_media_type(name))

    return Route("/{name:path}", answer)


def _media_type(name: str) -> str | None:
    return _MEDIA_TYPES.get(PurePath(name).suffix)
