"""A pathologist's result for a biopsy core or a region, and the parser for its usual spellings."""

import re
from dataclasses import dataclass

from sonograde.models.errors import InputError

_PATTERNS_OF_GROUP = {1: (3, 3), 2: (3, 4), 3: (4, 3)}
_GROUP_OF_TOTAL = {"6": 1, "7a": 2, "7b": 3, "8": 4, "9": 5, "10": 5}
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5}
_FINDINGS = {
    "benign": r"benign|negative|neg|normal|bph|(no|non)[ -]?(cancer(ous)?|malignan(t|cy)|tumou?r)",
    "pin": r"(hg|lg|(high|low)[ -]grade)?[ -]?pin",
    "atrophy": r"atroph(y|ic)",
    "inflammation": r"((chronic|acute) )?(inflammation|prostatitis)",
    "fibromuscular": r"fibro[ -]?muscular",
}
_PATTERNS = re.compile(r"(?<![\d.,])([3-5]) ?\+ ?([3-5])(?![\d.,]?\d)")
_GROUP = re.compile(
    r"(?:isup|gg|grade group)(?: ?(?:grade group|grade|group|gg))?[ :=-]*([1-5]|i{1,3}|iv|v)\b"
)
_FILLER = re.compile(r"gleason|score|sum|gs|[ ()\[\]=:,;/-]")
_DATE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}([-/.]\d{1,4}|\.)?( [\d:]+)?|\d{1,2}[-. ]+[a-zä]{3,9}\b.*|[a-z]{3}-\d+"
)


@dataclass(frozen=True)
class Pathology:
    """The pathology of one core or region."""

    isup: int
    """The ISUP grade group, 1 to 5, or 0 for no cancer."""
    patterns: tuple[int, int] | None = None
    """The primary and secondary Gleason pattern. They are unknown if only grade group 4 or 5 was given."""
    finding: str = ""
    """The non-cancerous finding: `benign`, `pin`, `atrophy`, `inflammation` or `fibromuscular`."""

    @property
    def cancer(self) -> bool:
        return self.isup > 0

    @property
    def grade(self) -> str:
        """The class that an RF model should give this core: `benign`, `GS<=3+4` or `GS>=4+3`."""
        return "benign" if not self.cancer else "GS<=3+4" if self.isup < 3 else "GS>=4+3"

    @property
    def label(self) -> str:
        """The result as tables show it, such as `3+4`, `ISUP 5` or `atrophy`."""
        if self.patterns:
            return "{}+{}".format(*self.patterns)
        return f"ISUP {self.isup}" if self.cancer else self.finding


def parse_pathology(text: str) -> Pathology:
    """Parse a result such as `3+4`, `7 (3+4)`, `GS 4+3`, `ISUP 2` or `atrophy`.

    Gleason scores map to grade groups as in Epstein et al. 2016. Raises InputError if the text is unknown,
    ambiguous (a bare `7`) or contradicts itself.

    >>> result = parse_pathology("Gleason 7 (4+3)")
    >>> result.isup, result.grade
    (3, 'GS>=4+3')
    """
    words = " ".join(text.casefold().split())
    if finding := _finding(words):
        return Pathology(0, finding=finding)
    patterns, group = _PATTERNS.search(words), _GROUP.search(words)
    total = _FILLER.sub("", _GROUP.sub("", _PATTERNS.sub("", words, count=1), count=1))
    if not (patterns or group) and (_DATE.fullmatch(words) or re.fullmatch(r"\d{5}", words)):
        raise InputError(
            f"“{text}” looks like a date that a spreadsheet made of a Gleason score. "
            "Format the column as text, and write it as 3+4"
        )
    if not (patterns or group or total) or total not in ("", "7", *_GROUP_OF_TOTAL):
        raise InputError(f"“{text}” is not a pathology result. Write it as 3+4, ISUP 2 or benign")
    groups = {_ROMAN.get(group[1]) or int(group[1])} if group else set()
    pair = (int(patterns[1]), int(patterns[2])) if patterns else None
    if pair:
        groups.add({(3, 4): 2, (4, 3): 3}.get(pair) or _GROUP_OF_TOTAL[str(sum(pair))])
    if total == "7" and not groups:
        raise InputError(f"“{text}” is ambiguous: it may be 3+4 or 4+3. Write both patterns")
    if total not in ("", "7"):
        groups.add(_GROUP_OF_TOTAL[total])
    isup = min(groups)
    pair = pair or _PATTERNS_OF_GROUP.get(isup)
    if (
        len(groups) > 1
        or (total and pair and sum(pair) != int(total.rstrip("ab")))
        or (total == "7" and not pair)
    ):
        raise InputError(f"“{text}” contradicts itself. Check its patterns against its sum and grade group")
    return Pathology(isup, pair)


def _finding(words: str) -> str | None:
    """Return the most specific of a list of non-cancerous findings, or None if it holds anything else."""
    found = []
    for part in re.split(r" ?[,;/+&(] ?| and | with ", words.rstrip(".)")):
        part = re.sub(r"( prostat(e|ic))? (tissue|stroma)$", "", part)
        names = [name for name, pattern in _FINDINGS.items() if re.fullmatch(pattern, part)]
        if not names:
            return None
        found += names
    return next((name for name in found if name != "benign"), "benign")
