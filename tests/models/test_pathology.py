import pytest

from sonograde.models.errors import InputError
from sonograde.models.pathology import Pathology, parse_pathology

MEANINGS = {
    Pathology(1, (3, 3)): ["3+3", "6", "GS 6", "ISUP 1", "grade group I"],
    Pathology(2, (3, 4)): [
        "3+4", "3 + 4 = 7", "7 (3+4)", "7(3+4)", "ISUP 2", "GG2", "gg 2", "Gleason score 3+4=7 (ISUP 2)",
        "7a", "GS7 (3+4)", "3\u00a0+\u00a04", "3+4, GG2", "ISUP-2",
        "3+4 (10% pattern 4)", "3+4=7, pattern 4 <5%, cribriform", "Acinar adenocarcinoma, Gleason 3+4.",
        "3+4 with tertiary 5", "3+4 + IDC-P", "GG2; no perineural invasion", "3+4 in 2 of 3 cores, 4.5 mm",
        "3+4 (left apex)", "Gleason pattern 3+4",
    ],
    Pathology(3, (4, 3)): ["GS 4+3", "gs4+3", "4+3=7", "7b", "7b (4+3)", "ISUP III"],
    Pathology(4, (3, 5)): ["3+5"],
    Pathology(4): ["8", "ISUP 4", "GG IV"],
    Pathology(5, (5, 5)): ["5+5=10", "10 (5+5)"],
    Pathology(0, finding="benign"): ["benign", "NEGATIVE", "Benign prostatic tissue", "no cancer"],
    Pathology(0, finding="pin"): ["PIN", "HGPIN", "high-grade PIN", "benign (PIN)"],
    Pathology(0, finding="atrophy"): ["Atrophy", "benign, atrophy"],
    Pathology(0, finding="inflammation"): ["inflammation", "Chronic inflammation"],
    Pathology(0, finding="fibromuscular"): ["fibromuscular", "fibromuscular tissue"],
    Pathology(0, finding="pending"): ["", "pending", "Pathology pending"],
    Pathology(0, finding="ASAP"): ["ASAP", "benign, ASAP", "HGPIN + ASAP"],
    Pathology(0, finding="IDC-P"): ["IDC-P", "idcp", "ASAP and intraductal carcinoma"],
}  # fmt: skip


@pytest.mark.parametrize(("meaning", "spellings"), MEANINGS.items())
def test_each_way_of_writing_a_result_means_the_same(meaning, spellings):
    assert {text: parse_pathology(text) for text in spellings} == dict.fromkeys(spellings, meaning)


def test_isup_3_and_above_is_the_high_grade():
    grades = [parse_pathology(text).grade for text in ("PIN", "3+3", "3+4", "4+3", "3+5", "GG5")]
    assert grades == ["benign", "GS<=3+4", "GS<=3+4", "GS>=4+3", "GS>=4+3", "GS>=4+3"]


@pytest.mark.parametrize(
    ("cause", "texts"),
    [
        ("ambiguous", ["7", "GS 7", "Gleason 7"]),
        ("date", ["2024-03-04 00:00:00", "03/04/2024", "3/4", "4-Mar", "04. Apr", "3.4.", "45355", "Mar-04"]),
        ("contradicts", ["3+4=8", "4+3 (ISUP 2)", "7 (ISUP 4)", "7a (4+3)", "8 ISUP 2"]),
        (
            "not a pathology",
            ["3", "0", "cancer", "2+2", "benign, 3+3", "not benign", "3+4 4+4", "GG 7"],
        ),
        ("not a pathology", ["3+4?", "3+4 (previous biopsy)", "3+3 (benign)", "3+4 (4+3)", "10% pattern 4"]),
    ],
)
def test_what_could_mean_two_things_is_refused(cause, texts):
    for text in texts:
        with pytest.raises(InputError, match=cause):
            parse_pathology(text)


@pytest.mark.parametrize("text", ["pending", "ASAP", "IDC-P"])
def test_a_result_that_is_no_truth_cannot_pass_for_benign(text):
    result = parse_pathology(text)
    assert (result.known, result.label) == (False, text)
    with pytest.raises(ValueError, match=text):
        _ = result.grade
