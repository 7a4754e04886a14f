"""The two commands that play at a fixed pace, and fail if their service loses a frame."""

import json
import re
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest

from sonograde.tools.commands import soak
from sonograde.tools.harness.local_service import SONOGRADE
from support.service import sonograde

pytestmark = pytest.mark.seconds(150)


def test_a_short_soak_accounts_for_every_frame():
    command = [*SONOGRADE, "soak", "--minutes", "0", "--hold", "7", "--speed", "8"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    failed = re.findall("(?m)^FAIL.*", done.stdout)
    assert done.returncode == bool(failed) and "Traceback" not in done.stderr, done.stderr[-4000:]
    assert all("Median latency" in line for line in failed), done.stdout  # which is timed, on too few frames
    assert "ok   RF: " in done.stdout
    for verdict in ("Every case was graded", "The case went on after 3 of 3 kills", "After 12 hours"):
        assert f"ok   {verdict}" in done.stdout
    assert re.search(r"latency after the day was [\d.]+ ms, beside [\d.]+ for a fresh", done.stdout)


def test_the_soak_says_which_grades_disagree_and_counts_a_bare_cancer_only_on_benign_tissue():
    low, high = "GS<=3+4", "GS>=4+3"
    cases = [
        SimpleNamespace(grades=Counter({(low, low): 70, (low, "cancer"): 30, ("benign", "benign"): 10})),
        SimpleNamespace(grades=Counter({(low, high): 15, (low, "cancer"): 5, ("benign", "cancer"): 5})),
    ]
    assert list(soak._disagreements(cases)) == [
        f"{low} was graded as {high} 15 times, in case 2 (75.0%).",
        f"{low} was graded as cancer 35 times, in case 1 (30.0%), 2 (25.0%).",
        "benign was graded as cancer 5 times, in case 2 (100.0%).",
    ]
    assert soak._agreement(cases) == ("80.0% of the grades agree with the simulated truth", True)


def test_the_demo_grades_a_new_patient_and_loses_no_frame():
    done = sonograde("demo", "--headless", "--speed", 15, "--json")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    before_cores = {each["target"]: each["pre_core"] for each in results if "pre_core" in each}
    grades = {target: each["grade"] for target, each in before_cores.items()}
    assert grades == {"T1": "benign", "T2": "GS<=3+4", "T3": "GS>=4+3"}
    assert all(each["simulated"] for each in results if "score" in each)
    assert any(each.get("name") == "dce.malignancy" and each["final"] for each in results)
    assert {each["target"] for each in results if abs(each.get("plane_offset_mm", 0)) > 5} == set(grades)
    assert "MRI missed was suggested" in done.stderr
    assert " 0 lost" in done.stderr
