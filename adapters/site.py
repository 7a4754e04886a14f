"""The site file: the engine's settings, plus where the service listens and records."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import Field, ValidationError, create_model

from sonograde.adapters.console.settings import ConsoleSettings
from sonograde.adapters.links.igtl.settings import IgtlSettings
from sonograde.adapters.links.zeromq.settings import ZmqSettings
from sonograde.adapters.sheets.table import decode_text
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, ModelFolder, read_folder
from sonograde.models.risk import RISK, RiskModel
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.method import Method
from sonograde.streamer.settings import Section, Settings

PHANTOM = "phantom:"
"""`model = "phantom:"` names the stream's built-in model."""

# Every setting that holds a path, by section, besides each method's `model`.
_PATHS = {
    "": ("recordings",),
    RISK: ("model",),
    "zmq": ("secret_key", "client_keys"),
    "console": ("token", "certificate", "private_key"),
}
_MAX_BYTES = 1 << 20


class RiskSection(Section):
    """The model that gives each grade its `risk`, from RF, contrast and MRI."""

    model: Path
    """A folder from `sonograde train risk`. It serves only beside the RF and contrast models that it was
    trained for."""


class Site(Settings):
    """Everything that a site file can state."""

    recordings: Literal[False] | Path = Path("recordings")
    """The folder for recordings, or `false` to record nothing."""
    reserve_gb: Annotated[float, Field(ge=0)] = 2
    """Recording pauses when the disk has less than this free."""
    simulated: bool = False
    """True if the data comes from the simulator. Models trained under this file say so in every result."""
    risk: RiskSection | None = None
    """The risk model."""
    igtl: tuple[IgtlSettings, ...] = ()
    """The OpenIGTLink links, with one `[[igtl]]` table for each."""
    zmq: ZmqSettings | None = None
    """The ZeroMQ link."""
    console: ConsoleSettings | None = None
    """The console."""


def load_site(path: Path, methods: tuple[Method, ...] = METHODS) -> Site:
    """Read a site file, which may have a section for each method. Its paths count from its own folder."""
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
        if len(raw) > _MAX_BYTES:
            raise InputError(f"{path} is over 1 MiB, which is too large for a site file.")
        if (text := decode_text(raw)) is None:
            raise InputError(f"{path} is not text. Save it as UTF-8.")
        given = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the site file {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, "
            "a Windows path single quotes or forward slashes, and a decimal a point."
        ) from error
    return site_of_tables(given, path.resolve().parent, str(path), methods)


def site_of_tables(
    tables: Mapping[str, Any], folder: Path, source: str, methods: tuple[Method, ...] = METHODS
) -> Site:
    """Make a site from the tables of a site file. Paths count from `folder`, and errors name `source`."""
    given = {key: dict(value) if isinstance(value, Mapping) else value for key, value in tables.items()}
    if given.get("recordings", True) is True:
        given["recordings"] = "recordings"
    if RISK in given and "rf" not in given:
        raise InputError(f"{source}: a risk is given with each RF grade, so [risk] needs an [rf] section.")
    _anchor_paths(given, folder, methods)
    return parse_site(given, source, methods)


def parse_site(given: Mapping[str, Any], source: str, methods: tuple[Method, ...] = METHODS) -> Site:
    """Validate settings from anywhere. `source` names their origin in the error."""
    try:
        return _site_class(methods).model_validate(given)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(problem) for problem in error.errors())
        raise InputError(f"{source}: " + "; ".join(problems) + ".") from error


def read_models(site: Settings) -> dict[str, ModelFolder]:
    """Read the model folders that a site names, by the name of their method, and any risk model as `risk`."""
    models = {name: read_folder(each.model, name) for name, each in site.streams.items() if each.model}
    if isinstance(site, Site) and site.risk and site.rf:
        if "rf" not in models:
            raise InputError("A risk is given with each RF grade, so [risk] needs a `model` in [rf] too.")
        models[RISK] = read_folder(site.risk.model, RISK)
        RiskModel(models[RISK]).check_sources(models)
    return models


def site_text(site: Site) -> str:
    """Return the text of a site file that gives this site."""
    return tomli_w.dumps(
        site.model_dump(mode="json", exclude_none=True, exclude=None if site.igtl else {"igtl"})
    )


@cache
def _site_class(methods: tuple[Method, ...]) -> type[Site]:
    """Return `Site`, with a section added for each method that it does not have."""
    added: dict[str, Any] = {
        method.name: (method.settings | None, None)
        for method in methods
        if method.name not in Site.model_fields
    }
    return create_model("Site", __base__=Site, **added) if added else Site


def _anchor_paths(given: dict[str, Any], folder: Path, methods: tuple[Method, ...]) -> None:
    """Make each path absolute, in place."""
    for name, keys in (_PATHS | {method.name: ("model",) for method in methods}).items():
        section = given.get(name) if name else given
        for key in keys:
            if isinstance(section, dict) and isinstance(text := section.get(key), str):
                built_in = key == "model" and name != RISK and text == PHANTOM
                section[key] = PHANTOM_MODELS / name if built_in else folder / text.replace("\\", "/")


def _describe(problem: Any) -> str:
    """Put one of pydantic's errors in words for whoever wrote the site file."""
    # pydantic's location also holds list positions and the branches of unions.
    where = ".".join(part for part in problem["loc"] if isinstance(part, str) and part.isidentifier())
    if problem["type"] == "extra_forbidden":
        return f"`{where}` is not a setting; check its spelling and its section"
    if problem["type"] == "missing":
        return f"`{where}` is missing, or has too few values"
    if where == "igtl" and problem["type"] == "tuple_type":
        return "each OpenIGTLink link is a table with double brackets, `[[igtl]]`"
    message = problem["msg"].removeprefix("Value error, ")
    return f"`{where}`: {message}" if where else message
