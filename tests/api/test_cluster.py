"""Each test that starts Ray costs seconds, so each checks all that one scan can show."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import ray
from flaky_server import flaky_server
from rasters import north_up, write_raster
from toy_data import COLOURS

import skyspot
from skyspot import SkyspotError
from skyspot.api.cluster import Cluster, _Brief
from skyspot.inference import cluster
from skyspot.inference.passes import ONE_PASS

MODEL = Path(__file__).parents[1] / "stored/format-1/model.onnx"
TILE_PX = 128
HEAD = """
import sys, ray
from skyspot.inference.cluster_connection import connected
with connected("local"):
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module", autouse=True)
def ray_folder():
    """Ray's logs stay out of the user's folders. The path must be short, since it holds sockets."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": 2}))  # two workers on any machine
        yield Path(folder)


@pytest.fixture(scope="module")
def address(ray_folder):
    with subprocess.Popen(
        [sys.executable, "-c", HEAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        yield head.stdout.readline().strip()


@pytest.fixture(scope="module")
def detector():
    return skyspot.load(MODEL)


def add_scene(path, seed=0, height=640, dtype="uint8"):
    """Squares that the stored model finds, some of them across seams."""
    rng = np.random.default_rng(seed)
    pixels = np.full((height, 256, 3), 90, dtype)
    for corner in np.mgrid[:256:64, :height:64].reshape(2, -1).T:
        x, y = corner + rng.integers(4, 36, 2)
        pixels[y : y + 20, x : x + 20] = rng.choice(list(COLOURS.values()))
    return write_raster(path, pixels, transform=north_up(west=500_000 + 1000 * seed))


def layers(path):
    return [pyogrio.read_dataframe(path, layer=layer).to_wkb().to_csv() for layer in (0, "scenes")]


def worker_processes():
    return [actor["Pid"] for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"]


class Deadly(np.ndarray):
    """Pixels that end the process that receives them."""

    def __reduce_ex__(self, protocol):
        return os._exit, (1,)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_local_command_gives_the_same_layer_and_keeps_to_loopback(detector, tmp_path, ray_folder):
    signature = secrets.token_hex()
    with flaky_server(tmp_path) as server:
        server.serve(add_scene(tmp_path / "served.tif", 2).read_bytes())
        add_scene(tmp_path / "in/a.tif", 0)
        add_scene(tmp_path / "in/deep.tif", 1, dtype="uint16")
        (tmp_path / "in/empty.tif").touch()
        url = f"{server.root}/signed.tif?signature={signature}"
        detector.detect_to([tmp_path / "in", url], tmp_path / "alone.gpkg", tile_px=TILE_PX, flips=True)
        tracing = ["strace", "-f", "--seccomp-bpf", "-o", "calls", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
        options = f"-o found.gpkg --tile {TILE_PX} --flips --cluster local --json".split()
        command = [sys.executable, "-m", "skyspot", "detect", tmp_path / "in", url, "-m", MODEL, *options]
        done = subprocess.run([*tracing, *command], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["objects"] >= 80
    assert layers(tmp_path / "found.gpkg") == layers(tmp_path / "alone.gpkg")
    for notice in ("Workers: 2, each with 1 core.", f"Running {MODEL} on the CPU", "stretched", "empty.tif is empty"):
        assert done.stderr.count(notice) == 1

    # strace ends only when all of Ray's processes have.
    hosts = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', (tmp_path / "calls").read_text())
    assert hosts and {host for host in hosts if not ip_address(host).is_loopback} == set()
    logs = [file.read_text(errors="replace") for file in ray_folder.rglob("*") if file.is_file()]
    assert logs and not any(signature in text for text in [*logs, done.stderr])


def test_a_killed_workers_scene_goes_on_and_so_does_a_stopped_scan(detector, tmp_path, address, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        add_scene(Path(f"in/{seed}.tif"), seed, height=1280)
    detector.detect_to("in", "alone.gpkg", tile_px=TILE_PX)
    fractions, handler = [], signal.getsignal(signal.SIGTERM)

    def progress(description, fraction):
        fractions.append(fraction)
        if len(fractions) == 3:
            for process in worker_processes():
                os.kill(process, signal.SIGKILL)
        if len(fractions) == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        detector.detect_to("in", "found.gpkg", tile_px=TILE_PX, cluster=address, progress=progress)
    assert "A worker was lost while it scanned 0.tif" in caplog.text
    assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) == handler
    detector.detect_to("in", "found.gpkg", tile_px=TILE_PX, cluster=address, progress=progress, resume=True)

    assert layers("found.gpkg") == layers("alone.gpkg")
    assert (np.diff(fractions[:-1]) > 0).all() and fractions[-2] == 1  # no row came twice; the last call is the write


def test_a_deadly_or_unseen_scene_fails_alone(detector, tmp_path, address, monkeypatch):
    monkeypatch.setattr(cluster, "ATTEMPTS", 2)
    good, gone = add_scene(tmp_path / "good.tif"), add_scene(tmp_path / "gone.tif", 1)
    monkeypatch.setattr("skyspot.api.cluster._announce", lambda *_: gone.unlink())  # once the driver has seen it
    deadly = np.zeros((64, 64, 3), np.uint8).view(Deadly)

    report = detector.detect_to([deadly, gone, good], tmp_path / "found.csv", cluster=address)

    assert [scene.status for scene in report.scenes] == ["failed", "failed", "scanned"]
    assert "2 workers in turn were lost" in report.scenes[0].error
    assert re.search(f"gone.tif does not exist.*{socket.gethostname()}.*same paths", report.scenes[1].error)
    assert report.scenes[2].count == len(detector.detect(good).boxes) > 0


def test_a_worker_that_cannot_start_says_why(detector, tmp_path, address, monkeypatch):
    monkeypatch.setattr("skyspot.api.cluster.version", lambda _: "99")
    with pytest.raises(SkyspotError, match=r"A worker could not start\. On .*Install 99 on every machine"):
        detector.detect_to(add_scene(tmp_path / "a.tif"), tmp_path / "found.csv", cluster=address)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "127.0.0.1:{port}"}, "cannot be reached"),
        ({"cluster": "ray://me:secret@127.0.0.1:{port}"}, r"ray://127.0.0.1:\d+: give local, or the HOST:PORT"),
        ({"cluster": ""}, "give local"),
        ({"cluster": "local", "cluster_device": "cuda:1"}, "Give cpu or cuda"),
        ({"cluster": "local", "cluster_device": "cuda"}, "needs its weights"),
    ],
)
def test_a_bad_address_or_device_is_refused(detector, tmp_path, options, message):
    with closing(socket.socket()) as silent, pytest.raises(SkyspotError, match=message):
        silent.bind(("127.0.0.1", 0))
        given = {name: value.format(port=silent.getsockname()[1]) for name, value in options.items()}
        detector.detect_to(add_scene(tmp_path / "a.tif"), tmp_path / "found.csv", **given)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_the_port_of_another_service_is_refused(detector, tmp_path, address):
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(SkyspotError, match=f"It is one of .*{address}"),
    ):
        wrong = f"127.0.0.1:{other.getsockname()[1]}"
        detector.detect_to(add_scene(tmp_path / "a.tif"), tmp_path / "found.csv", cluster=wrong)


def test_a_gpu_that_pytorch_cannot_use_is_passed_over_here_and_refused_elsewhere(monkeypatch):
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 8, "GPU": 1}}])
    monkeypatch.setattr("skyspot.api.models._gpu_present", lambda: False)
    weights = MODEL.with_suffix(".safetensors")
    assert Cluster("local", None, MODEL, weights)._divide() == (cluster.Shares(2, 4), MODEL)
    for address, device in [("local", "cuda"), ("127.0.0.1:6379", None)]:
        assert Cluster(address, device, MODEL, weights)._divide() == (cluster.Shares(1), weights)
    with pytest.raises(SkyspotError, match="cannot use the GPU"):
        _Brief(version("skyspot"), weights, weights.read_bytes(), None, ONE_PASS, {}).make_scan()


def test_without_ray_the_install_line_is_given(detector, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(SkyspotError, match=re.escape('pip install ".[cluster]"')):
        detector.detect_to(add_scene(tmp_path / "a.tif"), tmp_path / "found.csv", cluster="local")


@pytest.mark.parametrize(
    ("machines", "workers", "cores"),
    [([1], 1, 1), ([2], 2, 1), ([4], 2, 2), ([10], 5, 2), ([4, 4], 2, 4), ([0, 16, 32], 12, 4), ([0], 0, 4)],
)
def test_shares_leave_no_core_over(monkeypatch, machines, workers, cores):
    nodes = [{"Alive": True, "Resources": {"CPU": count}} for count in machines]
    monkeypatch.setattr(ray, "nodes", lambda: [*nodes, {"Alive": False, "Resources": {"CPU": 3}}])
    assert cluster.core_shares() == cluster.Shares(workers, cores)
