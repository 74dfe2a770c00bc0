import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image, ImageOps
from rasters import north_up, texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.imagery import View, Window, find_sources, fit_input, image_size, open_scene

RGB = ("red", "green", "blue")


def read(source, **options):
    with open_scene(source, **options) as scene:
        return scene.read()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".webp", ".gif"])
def test_a_path_an_array_and_a_pil_image_give_the_same_pixels(tmp_path, suffix):
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[5:15, 5:15, 0] = pixels[20:30, 40:50, 2] = 255
    path = tmp_path / "港 é" / f"снимок [1]!{suffix}"
    path.parent.mkdir()
    Image.fromarray(pixels).save(path, lossless=True)
    with Image.open(path) as image:
        expected = np.asarray(image.convert("RGB"))
        for source in (path, str(path), image, expected):
            with open_scene(source) as scene:
                assert scene.band_names == RGB
                assert scene.header.georeference is None
                np.testing.assert_array_equal(scene.read().pixels, expected)
    assert expected[10, 10].argmax() == 0


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_grey_is_one_band_by_every_route(tmp_path, dtype):
    pixels = texture(30, 20, 1, dtype, high=np.iinfo(dtype).max)
    image = Image.fromarray(pixels[..., 0])
    image.save(tmp_path / "grey.png")
    files = [tmp_path / "grey.png"]
    if dtype == "uint8":  # BMP stores grey through a palette.
        files.append(tmp_path / "grey.bmp")
        image.save(files[-1])
    for source in (pixels, pixels[..., 0], image, *files):
        with open_scene(source) as scene:
            assert (scene.band_names, scene.dtype) == (("gray",), dtype)
            np.testing.assert_array_equal(scene.read().pixels, pixels)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "int32", "float32", "float64"])
@pytest.mark.parametrize("bands", [1, 2, 5, 16])
def test_values_come_as_stored(tmp_path, dtype, bands):
    pixels = texture(30, 20, bands, dtype, high=120)
    with open_scene(write_raster(tmp_path / "a.tif", pixels)) as scene:
        tile, small = scene.read(Window(3, 4, 10, 12)), scene.read(size=(15, 10))
    assert tile.pixels.dtype == small.pixels.dtype == dtype
    assert tile.pixels.flags.c_contiguous and tile.valid is None
    np.testing.assert_array_equal(tile.pixels, pixels[4:16, 3:13])
    np.testing.assert_allclose(small.pixels, pixels.reshape(10, 2, 15, 2, bands).mean((1, 3)), atol=0.51)


def test_sixteen_bit_colour_png_keeps_its_depth(tmp_path):
    pixels = texture(30, 20, 3, "uint16", high=60000)
    path = write_raster(tmp_path / "a.png", pixels, crs=None, driver="PNG")
    np.testing.assert_array_equal(read(path).pixels, pixels)


@pytest.mark.parametrize("code", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_exif_orientation_is_applied(tmp_path, code, suffix):
    path, exif = tmp_path / f"photo{suffix}", Image.Exif()
    exif[0x0112] = code
    stored = Image.fromarray(texture(30, 20))
    stored.save(path, exif=exif, lossless=True)
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    assert image_size(path) == upright.size == ((20, 30) if code > 4 else (30, 20))
    np.testing.assert_array_equal(read(path).pixels, upright)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read(image).pixels, upright)


@pytest.mark.parametrize(("suffix", "options"), [(".jpg", {}), (".tif", {}), (".tif", {"big_tiff": True})])
def test_a_picture_beyond_pillows_own_limit_is_read_upright(tmp_path, monkeypatch, suffix, options):
    path, exif = tmp_path / f"photo{suffix}", Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(texture(30, 20)).save(path, exif=exif, subsampling=0, **options)
    expected = read(path).pixels
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert expected.shape == (30, 20, 3)
    np.testing.assert_allclose(read(path).pixels, expected, atol=2)


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_other_pictures_beyond_that_limit_are_read_too(tmp_path, monkeypatch, suffix):
    Image.fromarray(texture(30, 20)).save(tmp_path / f"a{suffix}", lossless=True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(read(tmp_path / f"a{suffix}").pixels, texture(30, 20))


def test_palettes_become_colours(tmp_path):
    indices = np.array([[0, 1, 2]], np.uint8)
    path = write_raster(tmp_path / "a.tif", indices, nodata=0, photometric="palette")
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {0: (0, 0, 0), 1: (255, 0, 0), 2: (0, 10, 200)})
    image = Image.fromarray(indices)
    image.putpalette([0, 0, 0, 255, 0, 0, 0, 10, 200])
    image.save(tmp_path / "a.png", transparency=0)
    for source in (path, tmp_path / "a.png"):
        tile = read(source)
        assert tile.pixels[0, 1:].tolist() == [[255, 0, 0], [0, 10, 200]]
        assert tile.valid.tolist() == [[False, True, True]]
        assert read(source, bands=[3]).pixels[0, 2].tolist() == [200]


def test_a_mosaic_may_mix_types(tmp_path):
    bands = [("Byte", texture(8, 6, 1)), ("UInt16", texture(8, 6, 1, "uint16", high=9000))]
    parts = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{number}"><SimpleSource><SourceFilename>'
        f"{write_raster(tmp_path / f'{kind}.tif', pixels)}</SourceFilename></SimpleSource></VRTRasterBand>"
        for number, (kind, pixels) in enumerate(bands, 1)
    )
    (tmp_path / "a.vrt").write_text(f'<VRTDataset rasterXSize="8" rasterYSize="6">{parts}</VRTDataset>')
    np.testing.assert_array_equal(read(tmp_path / "a.vrt").pixels, np.dstack([pixels for _, pixels in bands]))


def test_a_mosaic_with_a_missing_part_is_an_error_every_time(tmp_path):
    part = write_raster(tmp_path / "part.tif", texture(30, 20), nodata=0)
    rasterio.shutil.copy(part, tmp_path / "a.vrt", driver="VRT")
    np.testing.assert_array_equal(read(tmp_path / "a.vrt").pixels, texture(30, 20))
    part.unlink()
    with open_scene(tmp_path / "a.vrt") as scene:
        for _ in range(2):
            with pytest.raises(SkyspotError, match=r"a\.vrt could not be read.*part\.tif"):
                scene.read()


def test_a_window_may_reach_outside_and_the_input_is_never_changed():
    pixels = texture(10, 10)
    with open_scene(pixels) as scene:
        tile = scene.read(Window(-2, 6, 6, 6))
        scene.read().pixels[:] = 0
        assert scene.read(Window(20, 20, 3, 3)).is_empty
    np.testing.assert_array_equal(pixels, texture(10, 10))
    np.testing.assert_array_equal(tile.pixels[:4, 2:], pixels[6:, :4])
    assert tile.valid.sum() == 16 and not tile.pixels[~tile.valid].any()


@pytest.mark.parametrize("damage", ["missing", "empty", "text", "header only", "half"])
@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "tiled.tif", "world.jpg", "world.png", "bmp", "webp", "jp2"])
def test_a_damaged_file_gives_one_clear_error(tmp_path, capfd, damage, kind):
    path = tmp_path / f"broken.{kind}"
    if kind == "tiled.tif":
        write_raster(path, texture(300, 300), driver="COG", blocksize=128)
    else:
        Image.fromarray(texture(300, 300)).save(path)
    if kind.startswith("world"):
        path.with_suffix(".wld").write_text("1\n0\n0\n-1\n100\n100\n")
    whole = path.read_bytes()
    kept = {
        "empty": b"",
        "text": b"<html>Not found</html>",
        "header only": whole[:40],
        "half": whole[: len(whole) // 2],
    }
    path.unlink() if damage == "missing" else path.write_bytes(kept[damage])
    with pytest.raises(SkyspotError, match=r"broken\..* (does not exist|is empty|could not be read)"):
        read(path)
    assert not capfd.readouterr().err


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    stored = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 40_000) + stored[24:29]
    path.write_bytes(stored[:12] + header + struct.pack(">I", zlib.crc32(header)) + stored[33:])
    with pytest.raises(SkyspotError, match=r"40,000 x 40,000.*limit.*tiled GeoTIFF"):
        open_scene(path)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.zeros((3, 40, 40), np.uint8), {}, "bands first"),
        (np.zeros((2, 40, 40, 3), np.uint8), {}, "one image"),
        (np.zeros((0, 40), np.uint8), {}, "one image"),
        (np.zeros((40, 40, 17), np.uint8), {}, "limit is 16"),
        (np.zeros((40, 40), np.complex64), {}, "amplitude"),
        (np.zeros((40, 40, 3), np.uint8), {"bands": [0, 1, 2]}, "from 1 to 3"),
        (np.zeros((40, 40, 3), np.uint8), {"gsd_m": float("nan")}, "--gsd"),
        (7, {}, "not an image"),
    ],
)
def test_unusable_input_is_refused(source, options, message):
    with pytest.raises(SkyspotError, match=message):
        open_scene(source, **options)


def test_bands_can_be_picked_from_a_file_past_the_limit(tmp_path):
    pixels = texture(8, 8, 40, "uint16")
    tile = read(write_raster(tmp_path / "a.tif", pixels), bands=[30, 20, 20])
    np.testing.assert_array_equal(tile.pixels, pixels[..., [29, 19, 19]])


def test_gdal_cache_is_capped_only_while_a_scene_is_open(tmp_path, monkeypatch):
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    script = (
        "import os, sys; before = dict(os.environ); from rasterio.env import get_gdal_config as get;"
        "size = get('GDAL_CACHEMAX'); from skyspot.imagery import open_scene; scene = open_scene(sys.argv[1]);"
        "scene.read(); print(get('GDAL_CACHEMAX')); scene.close(); print(get('GDAL_CACHEMAX') == size);"
        "print([key for key in os.environ if key not in before and key.startswith(('GDAL', 'CPL'))])"
    )
    path = write_raster(tmp_path / "a.tif", texture(8, 8), transform=north_up())
    printed = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, env=os.environ)
    assert printed.stdout.split() == [str(32 * 2**20), "True", "[]"], printed.stderr


def test_each_sample_raster_is_read_but_for_complex_radar(sample_data):
    refused = {}
    sources = find_sources(sample_data / "geotiff")
    for name, source in sources:
        try:
            with open_scene(source) as scene:
                levels = View(scene, fit_input([scene])).read().pixels
                assert scene.header.georeference is not None
                assert np.isfinite(levels).all() and levels.std() > 10, name
        except SkyspotError as error:
            refused[name] = str(error)
    assert len(sources) == 15
    assert list(refused) == ["solaris/sar_hh.tif"] and "complex" in refused["solaris/sar_hh.tif"]
