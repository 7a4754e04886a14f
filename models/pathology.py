"""A pathologist's result for a biopsy core or a region, and the parser for its usual spellings."""

import re
from dataclasses import dataclass

from sonograde.models.errors import InputError

_PATTERNS_OF_GROUP = {1: (3, 3), 2: (3, 4), 3: (4, 3)}
_GROUP_OF_TOTAL = {"6": 1, "7a": 2, "7b": 3, "8": 4, "9": 5, "10": 5}
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5}
_FINDINGS = {
    "IDC-P": r"idc[ -]?p?|intraductal carcinoma( of the prostate)?",
    "ASAP": r"asap|atypical small acinar proliferation",
    "benign": r"benign|negative|neg|normal|bph|(no|non)[ -]?(cancer(ous)?|malignan(t|cy)|tumou?r)",
    "pin": r"(hg|lg|(high|low)[ -]grade)?[ -]?pin",
    "atrophy": r"atroph(y|ic)",
    "inflammation": r"((chronic|acute) )?(inflammation|prostatitis)",
    "fibromuscular": r"fibro[ -]?muscular",
}
_NO_TRUTH = {
    "pending": "Its pathology is pending.",
    "ASAP": "ASAP is neither benign nor cancer.",
    "IDC-P": "IDC-P without a Gleason score has no grade group.",
}
"""The findings that no score can be judged against, each with the reason."""
_PENDING = re.compile(r"((pathology|report|result) )?(pending|awaited|outstanding)|tbd|")
_REMARK = re.compile(
    r"""
      [<>≤≥~]?\ ?\d+([.,]\d+)?(\ ?-\ ?\d+)?\ ?(%|mm\b)                  # an amount
    | \b(tertiary|minor)(\ gleason)?(\ pattern|\ gp)?[ :]*[3-5]\b(?!\ ?\+)
    | \b(pattern|gp)\ ?[3-5]\b(?!\ ?\+)
    | \b\d+\ ?(of|/)\ ?\d+\ cores?\b
    | \b((no|without|negative\ for)\ )?
      (cribriform|idc[ -]?p?|intraductal(\ carcinoma)?|pni|perineural\ invasion|asap|(hg)?[ -]?pin)
      (\ (present|absent|positive|negative))?\b
    | \b((prostat(e|ic)|acinar|ductal)\ )*(adeno)?carcinoma\b
    | \b(with|and|in|of|the|cores?|pattern|involvement|involving)\b
    | \((?![^()]*\b(benign|neg\w*|no|not|or|vs|susp\w*|poss\w*|prob\w*|prev\w*|pending)\b)
      [^\W\d]+(\ [^\W\d]+)*\)
    """,
    re.VERBOSE,
)
"""What a report may add to a score without changing it. The last form is any words in brackets, unless they
cast doubt on the score."""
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
    """The ISUP grade group, 1 to 5. It is 0 for no cancer, and also if the result is not `known`."""
    patterns: tuple[int, int] | None = None
    """The primary and secondary Gleason pattern. They are unknown if only grade group 4 or 5 was given."""
    finding: str = ""
    """The finding without a grade group: `benign`, `pin`, `atrophy`, `inflammation` or `fibromuscular`, or
    else `pending`, `ASAP` or `IDC-P`, which are not `known`."""

    @property
    def known(self) -> bool:
        """Whether this is a truth that a model can be trained on or judged against."""
        return self.finding not in _NO_TRUTH

    @property
    def why_unknown(self) -> str:
        """A sentence that says why the result is not `known`."""
        return _NO_TRUTH[self.finding]

    @property
    def cancer(self) -> bool:
        """Raises ValueError if the result is not `known`, so that it can never pass for benign."""
        if not self.known:
            raise ValueError(self.why_unknown)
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
        return f"ISUP {self.isup}" if self.isup else self.finding


PENDING = Pathology(0, finding="pending")


def parse_pathology(text: str) -> Pathology:
    """Parse a result such as `3+4`, `7 (3+4)`, `GS 4+3`, `ISUP 2`, `atrophy` or `pending`.

    Gleason scores map to grade groups as in Epstein et al. 2016. A remark beside a score, as in
    `3+4 (10% pattern 4)`, does not change it. Raises InputError if the text is unknown, ambiguous (a bare
    `7`) or contradicts itself.

    >>> result = parse_pathology("Gleason 7 (4+3)")
    >>> result.isup, result.grade
    (3, 'GS>=4+3')
    """
    words = " ".join(text.casefold().split())
    if _PENDING.fullmatch(words):
        return PENDING
    if finding := _finding(words):
        return Pathology(0, finding=finding)
    patterns, group = _PATTERNS.search(words), _GROUP.search(words)
    rest = _GROUP.sub(" ", _PATTERNS.sub(" ", words, count=1), count=1)
    total = _FILLER.sub(
        "", _REMARK.sub(" ", rest).rstrip(".").replace("+", "") if patterns or group else rest
    )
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
    """Return the most specific of a list of findings without a grade, or None if it holds anything else."""
    found = []
    for part in re.split(r" ?[,;/+&(] ?| and | with ", words.rstrip(".)")):
        part = re.sub(r"( prostat(e|ic))? (tissue|stroma)$", "", part)
        names = [name for name, pattern in _FINDINGS.items() if re.fullmatch(pattern, part)]
        if not names:
            return None
        found += names
    return min(found, key=lambda name: (name != "IDC-P", name != "ASAP", name == "benign"))
