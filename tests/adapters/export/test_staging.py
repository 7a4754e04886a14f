import os

import pytest

from sonograde.adapters.export.staging import staged


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_files_replace_the_earlier_ones_only_if_all_were_written(tmp_path):
    out = tmp_path / "new" / "out"
    with staged(out) as staging:
        (staging / "a").write_text("first")
        (staging / "b").write_text("first")
    with pytest.raises(OSError, match="full"), staged(out) as staging:
        (staging / "a").write_text("second")
        raise OSError("full")
    assert contents(out) == {"a": "first", "b": "first"}
    with staged(out) as staging:
        (staging / "a").write_text("third")
    assert contents(out) == {"a": "third", "b": "first"}


def test_what_a_killed_process_left_is_removed_but_not_another_that_is_at_work(tmp_path):
    (left := tmp_path / ".unfinished-0123abcd").mkdir()
    (left / "map").write_text("a patient's")
    os.utime(left, (0, 0))
    with staged(tmp_path) as first, staged(tmp_path, private=True) as second:
        (first / "a").write_text("first")
        (second / "b").write_text("second")
    assert contents(tmp_path) == {"a": "first", "b": "second"}
    assert (tmp_path / "b").stat().st_mode & 0o077 == 0
