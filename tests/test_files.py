from pathlib import Path

import pytest

from skyspot.errors import SkyspotError
from skyspot.files import replacing, user_path


@pytest.mark.parametrize("given", ["~old.tif", "~no such user/a.tif", "a/~/b.tif", "."])
def test_a_tilde_that_names_no_home_is_part_of_the_name(given):
    assert user_path(given) == Path(given)


def test_a_draft_is_made_in_a_folder_with_ordinary_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    with replacing(tmp_path / "a.txt") as draft:
        assert draft.parent.stat().st_mode == (tmp_path / "plain").stat().st_mode
        draft.write_text("new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "plain"]


def test_a_failed_write_leaves_the_earlier_file_and_no_draft(tmp_path):
    (tmp_path / "a.txt").write_text("earlier")
    with pytest.raises(SkyspotError, match="disk is full"), replacing(tmp_path / "a.txt") as draft:
        draft.write_text("half")
        raise OSError("the disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
