import pytest

from support.service import sonograde

pytestmark = pytest.mark.seconds(120)


def test_a_short_soak_accounts_for_every_frame():
    done = sonograde("soak", "--minutes", 0, "--hold", 7, "--speed", 8)
    assert "ok   RF: " in done.stdout
    for verdict in ("Every case was graded", "The case went on after 3 of 3 kills", "After 12 hours"):
        assert f"ok   {verdict}" in done.stdout
