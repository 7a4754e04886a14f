"""The input of `train` and `evaluate`: a pathology sheet, and the site whose scanner made its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sonograde.adapters.sheets.cells import Root
from sonograde.adapters.sheets.pathology import Row
from sonograde.adapters.site import Site, load_site
from sonograde.models.errors import InputError
from sonograde.models.folder import Manifest, ModelFolder, read_folder
from sonograde.streamer.method import check_scanner
from sonograde.streamer.results import as_plain


@dataclass(frozen=True)
class Study:
    sheet: Path
    site: Site
    cache: Path
    seed: int = 0
    roots: Sequence[Root] = ()
    """Replacements for folders that have moved since the sheet was written."""
    _row_sites: dict[Path, Site] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.site.scanner is None:
            raise InputError(
                'The site file needs `scanner = "NAME"` at its top: a model serves only the scanner that it '
                "was trained on."
            )

    @property
    def simulated(self) -> bool:
        """Whether the site, or any row's own site that has been read so far, is the simulator's."""
        return any(site.simulated for site in (self.site, *self._row_sites.values()))

    def site_for(self, row: Row) -> Site:
        """Return the row's own site if it names one, and otherwise the study's."""
        if row.site is None:
            return self.site
        if row.site not in self._row_sites:
            site = load_site(row.site)
            if site.scanner not in (None, self.site.scanner):
                raise InputError(
                    f"{self.sheet}, row {row.line}: {row.site} is for the scanner {site.scanner!r}, not for "
                    f"{self.site.scanner!r}. Train a model for each scanner."
                )
            self._row_sites[row.site] = site.model_copy(update={"scanner": self.site.scanner})
        return self._row_sites[row.site]

    def read_model(self, path: Path, kind: str) -> ModelFolder:
        """Read a model's folder, or raise InputError if it was trained on another scanner."""
        folder = read_folder(path, kind)
        check_scanner(folder, self.site.scanner)
        return folder

    def manifest(
        self,
        kind: str,
        settings: Mapping[str, Any],
        provenance: Mapping[str, Any],
        held_out: Mapping[str, Any],
    ) -> Manifest:
        """Make a model's manifest. It names no patient and no file, so that the model can be shared."""
        return Manifest(
            kind=kind,
            scanner=str(self.site.scanner),
            simulated=self.simulated,
            settings=dict(settings),
            provenance={"sonograde": version("sonograde"), "seed": self.seed, **as_plain(provenance)},
            held_out=as_plain(held_out),
        )
