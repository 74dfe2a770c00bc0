import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import torch
from models import TINY, tiny_info, tiny_input, tiny_network

from skyspot.errors import SkyspotError
from skyspot.inference.onnx_file import read_onnx
from skyspot.inference.openvino_runtime import OpenVinoRuntime
from skyspot.nn.blocks import BLOCKS
from skyspot.nn.export import export_onnx, restamp
from skyspot.nn.network import Network
from skyspot.nn.quantization import LARGEST_WEIGHT, quantize_onnx, round_keeping_sums
from skyspot.nn.runtime import TorchRuntime
from skyspot.nn.weights import load_weights, save_weights
from skyspot.spec.architecture import ARCHITECTURES
from skyspot.training.criterion import build_criterion
from skyspot.training.targets import Targets


def noise(height, width, bands=3, seed=1):
    return np.random.default_rng(seed).integers(0, 256, (height, width, bands), dtype=np.uint8)


def in_float32(network, levels):
    """What the unfused network gives."""
    with torch.no_grad():
        outputs = network.decode(network(torch.tensor(levels)[None].permute(0, 3, 1, 2).float()))
    return [output[0].numpy() for output in outputs]


def assert_agree(got, expected):
    np.testing.assert_allclose(got[0], expected[0], rtol=0, atol=0.5)
    np.testing.assert_allclose(got[1], expected[1], rtol=0, atol=0.001)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder, info = tmp_path_factory.mktemp("exports"), tiny_info()
    export_onnx(tiny_network(info), info, folder / "float.onnx")
    quantize_onnx(folder / "float.onnx", [noise(64, 96, seed=seed) for seed in range(4)], info, folder / "int8.onnx")
    return folder


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_preset_trains_saves_loads_and_agrees_with_its_export_at_another_size(tmp_path, name):
    info = tiny_info(architecture=ARCHITECTURES[name])
    torch.manual_seed(0)
    network = Network(info.architecture, len(info.classes))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.ones_(layer.bias)  # nearly linear, so that a hundred random layers do not magnify rounding
    targets = Targets(
        torch.tensor([[[8.0, 10, 30, 40]]] * 2), torch.tensor([[0], [1]]), torch.ones(2, 64, 64, dtype=torch.bool)
    )
    crops = torch.tensor(np.stack([noise(64, 64, seed=seed) for seed in (2, 3)])).permute(0, 3, 1, 2).float()
    before = [parameter.detach().clone() for parameter in network.heads.parameters()]
    sum(build_criterion(network)(network(crops), targets).values()).backward()
    torch.optim.SGD(network.parameters(), lr=1e-4).step()
    assert not all(map(torch.equal, before, network.heads.parameters()))

    save_weights(network, info, tmp_path / "model.safetensors")
    export_onnx(*load_weights(tmp_path / "model.safetensors"), tmp_path / "model.onnx")
    runtime = OpenVinoRuntime(tmp_path / "model.onnx", exact=True, cached=False)
    assert runtime.info == info
    assert_agree(runtime(noise(96, 160)), in_float32(network.eval(), noise(96, 160)))
    for file in tmp_path.iterdir():
        file.unlink()  # hundreds of megabytes, which pytest would keep


def test_a_drone_frame_agrees_with_pytorch(exports):
    levels = noise(544, 960)
    assert_agree(
        OpenVinoRuntime(exports / "float.onnx", exact=True)(levels), in_float32(tiny_network(tiny_info()), levels)
    )


def test_levels_of_other_imagery_are_neither_rounded_nor_clipped(tmp_path):
    info = tiny_info(classes=("ship",), input=tiny_input(tuple("abcde"), "uint16"))
    network, levels = tiny_network(info), noise(32, 64, bands=5).astype(np.float32) * 1.3 - 20.25
    export_onnx(network, info, tmp_path / "model.onnx")
    assert_agree(OpenVinoRuntime(tmp_path / "model.onnx", exact=True)(levels), in_float32(network, levels))


def test_exporting_leaves_the_network_as_it_was(tmp_path):
    network = tiny_network(tiny_info()).train()
    export_onnx(network, tiny_info(), tmp_path / "model.onnx")
    assert network.training
    torch.testing.assert_close(network.state_dict(), tiny_network(tiny_info()).state_dict(), rtol=0, atol=0)


def test_an_export_that_froze_a_size_is_caught_and_not_written(tmp_path, monkeypatch):
    def decode(self, raw):
        return raw.boxes() + int(raw.slots.width), raw.scores()

    monkeypatch.setattr(Network, "decode", decode)
    with pytest.raises(SkyspotError, match="differs from PyTorch by 32 px"):
        export_onnx(tiny_network(tiny_info()), tiny_info(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_network_that_magnifies_rounding_is_still_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(Network, "decode", lambda self, raw: (raw.boxes(), (1e5 * raw.classes).sin().abs()))
    monkeypatch.setattr("skyspot.nn.export.log", log := Mock())
    export_onnx(tiny_network(tiny_info()), tiny_info(), tmp_path / "model.onnx")
    log.warning.assert_called_once()
    assert read_onnx(tmp_path / "model.onnx").info == tiny_info()


@pytest.mark.parametrize("name", ["float.onnx", "int8.onnx"])
def test_exports_are_standard_onnx(exports, name):
    model = onnx.load(exports / name)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}


@pytest.mark.parametrize("block", BLOCKS)
def test_every_block_can_be_put_in_8_bits(tmp_path, block):
    info = tiny_info()
    info = tiny_info(architecture=info.architecture.changed({"neck_block": block, "activation": "mish"}))
    export_onnx(tiny_network(info), info, tmp_path / "float.onnx")
    quantize_onnx(tmp_path / "float.onnx", [noise(64, 96)], info, tmp_path / "int8.onnx")
    assert np.isfinite(OpenVinoRuntime(tmp_path / "int8.onnx")(noise(96, 128))[1]).all()
    graph = onnx.load(tmp_path / "int8.onnx").graph
    stored = map(onnx.numpy_helper.to_array, graph.initializer)
    assert max(np.abs(array).max() for array in stored if array.dtype == np.int8) == LARGEST_WEIGHT
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    assert {node.input[0] in dequantized for node in graph.node if node.op_type in ("Softplus", "Mish")} == {False}


def test_the_8_bit_export_is_small_and_close_to_float(exports):
    assert (exports / "int8.onnx").stat().st_size < 0.5 * (exports / "float.onnx").stat().st_size
    runtime = OpenVinoRuntime(exports / "int8.onnx")
    assert runtime.info.precision == "int8"
    boxes, scores = runtime(noise(96, 128))
    float_boxes, float_scores = OpenVinoRuntime(exports / "float.onnx", exact=True)(noise(96, 128))
    assert np.abs(boxes - float_boxes).mean() < 1
    assert np.corrcoef(scores.ravel(), float_scores.ravel())[0, 1] > 0.95


def test_concatenated_maps_of_both_signs_stay_close_to_float_in_8_bits(tmp_path):
    info = tiny_info(architecture=TINY.changed({"activation": "leaky-relu"}))
    export_onnx(tiny_network(info), info, tmp_path / "float.onnx")
    quantize_onnx(tmp_path / "float.onnx", [noise(96, 128, seed=2)], info, tmp_path / "int8.onnx")
    _, scores = OpenVinoRuntime(tmp_path / "int8.onnx")(noise(96, 128))
    assert np.corrcoef(scores.ravel(), in_float32(tiny_network(info), noise(96, 128))[1].ravel())[0, 1] > 0.95


def test_rounding_moves_the_fewest_weights_that_keep_a_kernels_sum():
    kernels = np.array([[0.4, 0.3, 0.45], [-1.4, -1.3, 2.0], [0.9, -0.9, 5.1]])
    assert round_keeping_sums(kernels).tolist() == [[0, 0, 1], [-2, -1, 2], [1, -1, 5]]


def test_8_bit_results_are_the_same_on_a_cpu_without_vnni_or_bf16(exports, tmp_path):
    levels = 255 * (noise(96, 128) > 127).astype(np.uint8)  # extreme values are the ones that overflow
    np.save(tmp_path / "levels.npy", levels)
    script = """
import sys, pathlib, numpy as np
from skyspot.inference.openvino_runtime import OpenVinoRuntime
for name in ("int8", "float"):
    np.savez(name, *OpenVinoRuntime(pathlib.Path(sys.argv[1], name + ".onnx"))(np.load("levels.npy")))
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script, exports], cwd=tmp_path, env=environment, check=True)
    for name in ("int8", "float"):
        with np.load(tmp_path / f"{name}.npz") as capped:
            assert_agree(list(capped.values()), OpenVinoRuntime(exports / f"{name}.onnx", exact=True)(levels))


def test_far_boxes_keep_their_fractions_in_every_runtime(exports):
    # Near x = 2,000, bf16 moves in steps of 8 pixels and 8 bits would too.
    network, levels = tiny_network(tiny_info()), noise(32, 2048)
    expected, _ = in_float32(network, levels)
    runtimes = [OpenVinoRuntime(exports / name) for name in ("float.onnx", "int8.onnx")]
    for runtime in (*runtimes, TorchRuntime(network, torch.device("cpu"))):
        boxes, scores = runtime(levels)
        assert boxes.dtype == scores.dtype == np.float32
        assert np.abs(boxes - expected)[expected[:, 0] > 1024, ::2].mean() < 0.7


def test_restamping_changes_the_metadata_alone(exports, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes((exports / "int8.onnx").read_bytes())
    restamp(path, tiny_info(min_score=0.61))
    assert read_onnx(path).info == tiny_info(min_score=0.61, precision="int8")
    assert read_onnx(path).checksum == read_onnx(exports / "int8.onnx").checksum
