import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyspot.errors import SkyspotError
from skyspot.imagery import find_sources, open_scene


@pytest.fixture
def flights(tmp_path):
    for name in ("a/DJI_0001.JPG", "a/DJI_0001.JPG.aux.xml", "a/._DJI_0001.JPG", "b/DJI_0001.JPG", "b/x [1].tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def names(sources):
    return [found.name for found in find_sources(sources)]


def test_names_are_paths_below_the_common_folder(flights):
    everything = ["a/DJI_0001.JPG", "b/DJI_0001.JPG", "b/x [1].tif"]
    assert names(flights) == names([flights / "a", flights / "b"]) == names(f"{flights}/**/*") == everything
    assert names([flights / "a/DJI_0001.JPG", flights / "b/DJI_0001.JPG"]) == everything[:2]
    assert names(f"{flights}/*/*.tif") == ["b/x [1].tif"]
    assert names(flights / "b/x [1].tif") == ["x [1].tif"]


def test_each_file_comes_once(flights, monkeypatch):
    monkeypatch.chdir(flights)
    assert names(["a", flights / "a/DJI_0001.JPG", "b/../a/DJI_0001.JPG"]) == ["DJI_0001.JPG"]


def test_links_are_followed_but_not_round_a_loop(flights):
    (flights / "a/other").symlink_to(flights / "b")
    (flights / "a/again").symlink_to(flights / "a")
    assert names(flights / "a") == ["DJI_0001.JPG", "other/DJI_0001.JPG", "other/x [1].tif"]


def test_a_list_file_as_windows_saves_it(flights):
    listing = flights / "scenes.txt"
    listing.write_bytes("\ufeffa/DJI_0001.JPG\r\n\r\n# later\r\n b/gone.tif \r\ns3://bucket/é/c.tif\r\n".encode())
    assert [tuple(found) for found in find_sources(listing)] == [
        ("a/DJI_0001.JPG", flights / "a/DJI_0001.JPG"),
        ("b/gone.tif", flights / "b/gone.tif"),
        ("c.tif", "s3://bucket/é/c.tif"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "lists no images"), ("a.tif".encode("utf-16"), "UTF-8"), (b"a.tif\nscenes.txt", r"scenes\.txt:2")],
)
def test_a_bad_list_file_is_refused(tmp_path, content, message):
    (tmp_path / "scenes.txt").write_bytes(content)
    with pytest.raises(SkyspotError, match=message):
        find_sources(tmp_path / "scenes.txt")


def test_finding_nothing_is_an_error(tmp_path):
    for sources, message in ((tmp_path, "holds no images"), (f"{tmp_path}/*.tif", "matches no"), ([], "No imagery")):
        with pytest.raises(SkyspotError, match=message):
            find_sources(sources)


def test_an_array_is_one_source():
    assert names(np.zeros((4, 4))) == ["image"]
    assert names([np.zeros((4, 4))] * 2) == ["image-1", "image-2"]


@given(
    st.lists(
        st.tuples(*map(st.sampled_from, (["https://me:SECRET@h", "https://g", "s3://h", "/h"], ["a", "a/b"], "12"))),
        min_size=1,
    )
)
def test_names_are_distinct_and_free_of_secrets(parts):
    sources = [f"{root}/{folder}/x.tif" + f"?sig=SECRET/{n}" * (":" in root) for root, folder, n in parts]
    found = find_sources(sources)
    assert len({item.name for item in found}) == len(set(sources))
    assert "SECRET" not in repr(found)


@pytest.mark.parametrize("source", ["", "x" * 5000, "a\0b.tif", "~no-such-user/a.tif"], ids=range(4))
def test_an_impossible_name_is_a_clear_error(source):
    with pytest.raises(SkyspotError):
        open_scene(find_sources(source)[0].source)
