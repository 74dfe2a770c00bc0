import json

import pytest
import torch
from models import tiny_info, tiny_input, tiny_network, tiny_run
from safetensors.torch import load_file, save_file

from skyspot.errors import SkyspotError
from skyspot.nn.weights import load_weights, save_weights


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("run"), exported=False) / "model.safetensors"


def test_weights_and_metadata_come_back_as_they_were(tmp_path):
    info = tiny_info(classes=("船", 'a "b"'), input=tiny_input(("red", "green", "blue", "nir"), "uint16"))
    network = tiny_network(info).to(memory_format=torch.channels_last)
    save_weights(network, info, tmp_path / "model.safetensors")
    loaded, loaded_info = load_weights(tmp_path / "model.safetensors")
    assert loaded_info == info
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_weights_are_float_whatever_their_export_is(tmp_path):
    info = tiny_info(precision="int8")
    save_weights(tiny_network(info), info, tmp_path / "model.safetensors")
    assert load_weights(tmp_path / "model.safetensors")[1].precision == "float32"


def test_loaded_weights_do_not_depend_on_their_file(stored, tmp_path):
    copy = tmp_path / "model.safetensors"
    copy.write_bytes(stored.read_bytes())
    network, _ = load_weights(copy)
    copy.write_bytes(bytes(copy.stat().st_size))
    torch.testing.assert_close(network.state_dict(), load_file(stored))


@pytest.mark.parametrize("kept", [0, 4, 100, -1])
def test_a_truncated_file_is_refused(stored, tmp_path, kept):
    (tmp_path / "cut.safetensors").write_bytes(stored.read_bytes()[:kept])
    with pytest.raises(SkyspotError, match=r"cut\.safetensors is damaged"):
        load_weights(tmp_path / "cut.safetensors")


def test_another_tools_tensors_are_refused(tmp_path):
    save_file({"weight": torch.ones(2)}, tmp_path / "other.safetensors")
    with pytest.raises(SkyspotError, match="no skyspot metadata"):
        load_weights(tmp_path / "other.safetensors")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"format_version": 2, "architecture": "of a new kind"}, "format version 2.*Upgrade"),
        ({"format_version": 0}, "format_version"),
        ({"classes": []}, "metadata is wrong.*classes"),
        ({"classes": ["only one"]}, "do not fit the architecture"),
        ({"min_score": 7}, "min_score"),
        ({"architecture": {"backbone": "hf-hub:someone/something"}}, r"odd\.safetensors.*no backbone named"),
    ],
)
def test_wrong_metadata_is_refused(stored, tmp_path, changes, complaint):
    text = json.dumps(tiny_info().model_dump(mode="json") | changes)
    save_file(load_file(stored), tmp_path / "odd.safetensors", {"skyspot": text})
    with pytest.raises(SkyspotError, match=complaint):
        load_weights(tmp_path / "odd.safetensors")


def test_weights_that_are_not_finite_are_refused(tmp_path):
    network = tiny_network(tiny_info())
    next(network.parameters()).detach().fill_(torch.nan)
    save_weights(network, tiny_info(), tmp_path / "model.safetensors")
    with pytest.raises(SkyspotError, match="not finite"):
        load_weights(tmp_path / "model.safetensors")
