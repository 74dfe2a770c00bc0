"""Reads over a network, from servers that these tests start on the loopback address."""

import json
import logging
import os
import shutil
import socket
import subprocess
import time
import traceback
import urllib.request
from contextlib import ExitStack
from pathlib import Path, PurePosixPath, PureWindowsPath
from xml.sax.saxutils import escape

import numpy as np
import pytest
from flaky_server import flaky_server
from PIL import Image
from rasters import texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.imagery import Window, gdal_file, open_scene

PIXELS = texture(512, 512)
PIXELS[:100] = 0
QUERY = "?expires=99&sig=SECRETHEAD/SECRETTAIL%3D"
MOSAIC = """<VRTDataset rasterXSize="512" rasterYSize="512"><VRTRasterBand dataType="Byte" band="1">
<NoDataValue>0</NoDataValue><SimpleSource><SourceFilename>/vsicurl/{}</SourceFilename></SimpleSource>
</VRTRasterBand></VRTDataset>"""


@pytest.fixture(autouse=True)
def no_real_accounts(monkeypatch, tmp_path):
    """Whatever accounts and proxies this machine has stay out of reach."""
    for key in list(os.environ):
        if key.upper().startswith(("AWS_", "GS_", "GOOGLE_", "AZURE_", "CPL_", "GDAL_HTTP")) or "proxy" in key.lower():
            monkeypatch.delenv(key)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.001")
    monkeypatch.setattr(gdal_file, "RETRY_WAITS_S", (0, 0))


@pytest.fixture(scope="module")
def cog(tmp_path_factory):
    path = tmp_path_factory.mktemp("remote") / "a.tif"
    return write_raster(path, PIXELS, driver="COG", blocksize=128, nodata=0, compress="deflate").read_bytes()


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with flaky_server(tmp_path_factory.mktemp("http")) as server:
        yield server


@pytest.fixture
def server(running_server, cog):
    running_server.serve(cog)
    return running_server


def assert_reads_whole(url):
    with open_scene(url) as scene:
        assert scene.header.name == "a.tif"
        assert scene.header.georeference.crs == "EPSG:32633"
        for window in scene.extent.split(512, 128):
            tile, expected = scene.read(window), PIXELS[window.slices_in(scene.extent)]
            np.testing.assert_array_equal(tile.pixels, expected)
            assert (tile.valid is None) == expected.all()


def test_only_the_blocks_and_overviews_needed_are_fetched(server, cog):
    with open_scene(f"{server.root}/a.tif{QUERY}") as scene:
        np.testing.assert_array_equal(scene.read(Window(130, 130, 100, 100)).pixels, PIXELS[130:230, 130:230])
        assert scene.read(size=(128, 128)).valid.mean() == pytest.approx(412 / 512, abs=0.02)
    assert sum(size for _, size in server.requests()) < len(cog) / 3
    assert {path for path, _ in server.requests()} == {f"/a.tif{QUERY}"}


@pytest.mark.parametrize("fault", [503, 429, "cut", "hang up"])
@pytest.mark.parametrize("phase", range(5))
def test_a_server_that_sometimes_fails_gives_the_right_pixels(server, fault, phase):
    server.fail(fault, every=5, phase=phase)
    assert_reads_whole(f"{server.root}/a.tif")


@pytest.mark.parametrize("fault", [500, 403, 404, "cut", "hang up"])
@pytest.mark.parametrize("from_byte", [0, 100_000])
@pytest.mark.parametrize("through_mosaic", [False, True])
def test_a_lasting_failure_is_an_error_that_holds_no_secret(
    server, tmp_path, caplog, capfd, monkeypatch, fault, from_byte, through_mosaic
):
    source = f"{server.root.replace('//', '//me:SECRETWORD@')}/a.tif{QUERY}"
    if through_mosaic:
        (tmp_path / "a.vrt").write_text(MOSAIC.format(escape(source)))
        source = tmp_path / "a.vrt"
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("CPL_DEBUG", "ON")
    server.fail(fault, from_byte=from_byte)
    with pytest.raises(SkyspotError, match=r"^a\.(tif|vrt) could not be read") as caught, open_scene(source) as scene:
        scene.read(Window(256, 256, 256, 256))
    assert caplog.records and caught.value.__context__ is None
    assert "SECRET" not in "".join([*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()])


def test_a_failure_is_not_remembered(server):
    server.fail(404)
    with pytest.raises(SkyspotError, match="404"):
        open_scene(f"{server.root}/a.tif")
    server.fail(None)
    assert_reads_whole(f"{server.root}/a.tif")


@pytest.mark.parametrize("kind", [PurePosixPath, PureWindowsPath])
def test_a_url_made_into_a_path_is_not_echoed(server, kind):
    with pytest.raises(SkyspotError, match="does not exist") as caught:
        open_scene(str(kind(f"{server.root.replace('//', '//me:SECRETWORD@')}/a.tif{QUERY}")))
    assert "SECRET" not in str(caught.value)


def test_a_photo_by_url_stands_upright(server, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(texture(48, 32, 1)[..., 0]).save(tmp_path / "a.jpg", exif=exif)
    server.serve((tmp_path / "a.jpg").read_bytes())
    with open_scene(f"{server.root}/a.jpg") as remote, open_scene(tmp_path / "a.jpg") as local:
        np.testing.assert_allclose(remote.read().pixels, local.read().pixels, atol=1)


def test_google_storage(server, monkeypatch):
    monkeypatch.setenv("CPL_GS_ENDPOINT", f"{server.root}/")
    monkeypatch.setenv("GS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("GS_SECRET_ACCESS_KEY", "dummy")
    assert_reads_whole("gs://bucket/a.tif")
    assert {path for path, _ in server.requests()} == {"/bucket/a.tif"}


def test_azure_storage(server, monkeypatch):
    account = f"DefaultEndpointsProtocol=http;AccountName=dummy;AccountKey=ZHVtbXk=;BlobEndpoint={server.root}/dummy;"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", account)
    assert_reads_whole("az://container/a.tif")
    assert {path for path, _ in server.requests()} == {"/dummy/container/a.tif"}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory, cog):
    """A SeaweedFS server that holds s3://scenes/a.tif, for the key "dummy" alone."""
    weed = shutil.which("weed")
    if weed is None:
        pytest.skip("SeaweedFS's weed is not on PATH")
    folder = tmp_path_factory.mktemp("s3")
    identity = {"name": "dummy", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Read"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [
        "-dir=.",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=8",
        "-master.peers=none",
    ]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    upload = urllib.request.Request(f"http://127.0.0.1:{ports['filer.port']}/buckets/scenes/a.tif", cog, method="PUT")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log)
    try:
        for _ in range(600):
            try:
                socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                direct.open(upload, timeout=30).close()
                break
            except OSError:
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
        yield f"127.0.0.1:{ports['s3.port']}"
    finally:
        process.kill()
        process.wait()
        for port in ports.values():  # The server puts a socket for each of its ports here, whatever its folder.
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()


def test_s3_with_the_usual_credentials(s3_endpoint, monkeypatch):
    settings = {"S3_ENDPOINT": s3_endpoint, "HTTPS": "NO", "VIRTUAL_HOSTING": "FALSE", "EC2_METADATA_DISABLED": "true"}
    for key, value in (settings | {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}).items():
        monkeypatch.setenv(f"AWS_{key}", value)
    assert_reads_whole("s3://scenes/a.tif")
    with pytest.raises(SkyspotError, match=r"gone\.tif could not be read"):
        open_scene("s3://scenes/gone.tif")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(SkyspotError, match="credentials"):
        open_scene("s3://scenes/a.tif")
