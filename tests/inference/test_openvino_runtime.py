import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import tiny_info, tiny_run

from skyspot.errors import SkyspotError
from skyspot.inference import cache, openvino_runtime
from skyspot.inference.onnx_file import read_onnx
from skyspot.inference.openvino_runtime import OpenVinoRuntime
from skyspot.nn.export import restamp, write_onnx

LEVELS = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("run")) / "model.onnx"


@pytest.fixture
def path(original, tmp_path, monkeypatch):
    """A copy to spoil, with an empty cache."""
    monkeypatch.setenv("SKYSPOT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "model.onnx").write_bytes(original.read_bytes())
    return tmp_path / "model.onnx"


def cached_files():
    return sorted(cache.cache_folder().iterdir())


def test_threads_and_sizes_do_not_disturb_one_another(path):
    runtime, rng = OpenVinoRuntime(path), np.random.default_rng(1)
    tiles = [rng.integers(0, 256, (*32 * rng.integers(1, 5, 2), 3), dtype=np.uint8) for _ in range(24)]
    in_turn = [runtime(tile) for tile in tiles]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(runtime, tiles)), in_turn)


def test_views_and_read_only_arrays_run_as_copies_of_them_do(path):
    runtime, view = OpenVinoRuntime(path), LEVELS[::-1, :64, ::-1]
    frozen = view.copy()
    frozen.flags.writeable = False
    np.testing.assert_equal([runtime(view), runtime(frozen)], [runtime(view.copy())] * 2)


def test_float_levels_are_not_silently_cut_to_8_bits(path):
    with pytest.raises(TypeError):
        OpenVinoRuntime(path)(LEVELS + np.float32(0.5))


def test_a_moved_and_restamped_model_is_not_compiled_again(path, monkeypatch):
    first = OpenVinoRuntime(path)(LEVELS)
    moved = path.rename(path.with_name("moved.onnx"))
    restamp(moved, tiny_info(min_score=0.9))
    monkeypatch.delattr(openvino_runtime, "_compile")
    runtime = OpenVinoRuntime(moved)
    assert runtime.info.min_score == 0.9
    np.testing.assert_equal(runtime(LEVELS), first)


def test_other_weights_under_the_same_name_are_compiled_again(path):
    first, _ = OpenVinoRuntime(path)(LEVELS)
    model = onnx.load(path)
    model.graph.initializer[0].raw_data = bytes(len(model.graph.initializer[0].raw_data))
    write_onnx(model, tiny_info(), path)
    assert not np.allclose(OpenVinoRuntime(path)(LEVELS)[0], first)


@pytest.mark.parametrize("spoil", [lambda b: b"", lambda b: b[:999], lambda b: b[:9999] + bytes(999) + b[10998:]])
def test_a_spoiled_cache_is_made_again(path, spoil):
    first = OpenVinoRuntime(path)(LEVELS)
    (entry,) = cached_files()
    entry.write_bytes(spoiled := spoil(entry.read_bytes()))
    np.testing.assert_equal(OpenVinoRuntime(path)(LEVELS), first)
    assert entry.read_bytes() != spoiled


def test_a_cache_that_cannot_be_written_is_done_without(path, monkeypatch):
    first = OpenVinoRuntime(path)(LEVELS)
    monkeypatch.setenv("SKYSPOT_CACHE", str(path / "below a file"))
    np.testing.assert_equal(OpenVinoRuntime(path)(LEVELS), first)


def test_the_cache_drops_what_was_used_longest_ago_and_nothing_of_the_users(path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for age, key in enumerate("ab"):
        cache.store(key, bytes(100))
        os.utime(cached_files()[-1], (age, age))
    (cache.cache_folder() / "notes.txt").write_bytes(bytes(1000))
    assert cache.fetch("a") == bytes(100)
    cache.store("c", bytes(100))
    assert [file.stem for file in cached_files()] == ["a", "c", "notes"]


@given(st.data())
def test_an_export_cut_short_anywhere_is_refused(original, data):
    content = original.read_bytes()
    kept = data.draw(st.integers(0, len(content) - 1) | st.integers(-2000, -1))
    original.with_name("cut.onnx").write_bytes(content[:kept])
    with pytest.raises(SkyspotError, match=r"cut\.onnx is"):
        read_onnx(original.with_name("cut.onnx"))


@given(st.binary(max_size=60) | st.binary(max_size=60).map(lambda graph: bytes([0x3A, len(graph)]) + graph))
def test_any_other_bytes_are_refused(original, content):
    original.with_name("other.onnx").write_bytes(content)
    with pytest.raises(SkyspotError, match=r"other\.onnx is"):
        read_onnx(original.with_name("other.onnx"))


def test_one_changed_weight_is_noticed(path):
    content = bytearray(path.read_bytes())
    content[content.index(onnx.load(path).graph.initializer[0].raw_data)] ^= 1
    path.write_bytes(content)
    with pytest.raises(SkyspotError, match="changed since it was exported"):
        read_onnx(path)


def test_another_tools_onnx_is_refused(path):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"names": "{0: 'person'}"})
    onnx.save(model, path)
    with pytest.raises(SkyspotError, match="no skyspot metadata"):
        read_onnx(path)


def test_a_newer_format_is_refused_by_name(path):
    write_onnx(onnx.load(path), tiny_info(format_version=3), path)
    with pytest.raises(SkyspotError, match="format version 3, but this skyspot reads up to version 1"):
        read_onnx(path)


@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_external_data_is_refused_wherever_it_is_named(path, place):
    model = onnx.load(path)
    constant = next(node for node in model.graph.node if node.op_type == "Constant")
    tensor = model.graph.initializer[0] if place == "initializer" else constant.attribute[0].t
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    write_onnx(model, tiny_info(), path)
    with pytest.raises(SkyspotError, match="external data"):
        read_onnx(path)


def test_a_graph_that_cannot_run_is_refused(path, capfd):
    model = onnx.load(path)
    model.graph.node[0].op_type = "Unheard"
    write_onnx(model, tiny_info(), path)
    with pytest.raises(SkyspotError, match="OpenVINO cannot run"):
        OpenVinoRuntime(path)
    assert capfd.readouterr() == ("", "")


def test_metadata_that_names_other_classes_is_refused(path):
    restamp(path, tiny_info(classes=("ship",)))
    with pytest.raises(SkyspotError, match="bands and classes"):
        OpenVinoRuntime(path)
