import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from toy_data import write_squares

import skyspot
from skyspot.api.train import make_job
from skyspot.training import team
from skyspot.training.device_batch import fit_batch
from skyspot.training.launch import Place


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two processes, set up as torchrun does it. Each has a folder of its own, as on two machines."""
    root = tmp_path_factory.mktemp("team")
    data = write_squares(root / "data").parent
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    shared |= {"PYTHONPATH": str(Path(__file__).parents[1]), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    shared["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # with no name server, PyTorch warns that loopback has no name
    processes = []
    try:
        for rank in "01":
            (root / rank).mkdir()
            command = [sys.executable, Path(__file__).with_name("team_member.py"), data]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            processes.append(
                subprocess.Popen(command, cwd=root / rank, env=os.environ | shared | {"RANK": rank}, **pipes)
            )
        printed = [process.communicate(timeout=400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], printed
    first, second = (json.loads((root / f"seen-{rank}.json").read_text()) for rank in "01")
    return SimpleNamespace(root=root, first=first, second=second, printed=printed)


def test_two_processes_learn_from_different_crops_and_end_with_equal_weights(pair):
    first, second = pair.first["straight"], pair.second["straight"]
    assert (first["crops"], second["crops"]) == (3, 2)
    assert first["first_crop"] != second["first_crop"]
    assert (first["step"], first["state"]) == (second["step"], second["state"])
    assert first["step"] == 6  # the epoch's 32 crops, 5 at a time


def test_ctrl_c_in_one_process_stops_both_and_they_resume_to_the_same_weights(pair):
    for seen in (pair.first, pair.second):
        assert (seen["interrupted"]["step"], seen["interrupted"]["error"]) == (3, "KeyboardInterrupt()")
        assert seen["resumed"]["state"] == seen["straight"]["state"] != seen["interrupted"]["state"]


def test_an_error_in_either_process_reaches_the_other(pair):
    for seen in (pair.first, pair.second):
        assert "scene3.tif is gone" in seen["second fails"]["error"]
        assert "yolov8" in seen["first fails"]["error"]


def test_processes_that_compute_in_different_precisions_are_refused(pair):
    for seen in (pair.first, pair.second):
        assert "process 1 on cpu in float16" in seen["unlike"]["error"]


def test_a_timed_run_ends_in_both_and_only_the_first_process_writes_and_prints(pair):
    assert json.loads(pair.printed[0][0])["finished"]
    assert pair.printed[1] == ("", "")
    assert not list((pair.root / "1").iterdir())


@pytest.fixture
def second_process(monkeypatch):
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MASTER_PORT", raising=False)


def test_only_the_first_process_needs_the_weights(tmp_path, second_process):
    assert make_job(tmp_path, weights=tmp_path / "on-another-machine").weights is None


def test_processes_that_cannot_meet_say_so(second_process):
    with pytest.raises(skyspot.SkyspotError, match=r"could not meet.*MASTER_PORT"), team.join_team("cpu"):
        pass


def test_a_study_refuses_several_processes(tmp_path, second_process):
    with pytest.raises(skyspot.SkyspotError, match="one process"):
        skyspot.ablate(tmp_path, "zhao2024", tmp_path / "study")


def test_each_process_takes_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert team.device_for(Place(3, 4, 1, 2), None) == torch.device("cuda:1")
    for place, name in [(Place(0, 3, 0, 3), None), (Place(0, 2, 0, 2), "cuda:1")]:
        with pytest.raises(skyspot.SkyspotError, match="GPU of its own"):
            team.device_for(place, name)


@pytest.mark.parametrize(
    ("device", "gib", "processes", "steps_per_epoch", "batch"),
    [
        ("cpu", 0, 1, 1000, 8),
        ("cuda", 2, 1, 1000, 8),
        ("cuda", 8, 1, 1000, 16),
        ("cuda", 80, 1, 1000, 32),
        ("cuda", 80, 1, 10, 8),
        ("cuda", 80, 4, 1000, 128),
        ("cuda", 80, 3, 10, 12),
    ],
)
def test_the_batch_grows_with_the_devices_as_far_as_the_data_allows(
    monkeypatch, device, gib, processes, steps_per_epoch, batch
):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gib * 2**30))
    sampler = SimpleNamespace(batch_size=8, steps_per_epoch=steps_per_epoch)
    assert fit_batch(sampler, SimpleNamespace(device=torch.device(device), place=Place(size=processes))) == batch
