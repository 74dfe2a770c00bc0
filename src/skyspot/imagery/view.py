"""A scene as a model sees it: bands matched, values scaled to levels, resampled to the working resolution."""

import logging

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.imagery.bands import describe_bands, match_bands
from skyspot.imagery.profile import InputProfile, value_type
from skyspot.imagery.raster import Raster, Tile
from skyspot.imagery.scene import Scene
from skyspot.imagery.statistics import sample_values, value_range
from skyspot.imagery.windows import Window

log = logging.getLogger(__name__)

MAX_ENLARGING = 4.0

_SAME_SIZE = 1.01  # Pixel sizes this close are not worth the blur of resampling.
_SQUARE = 1.1  # the most that a pixel's sides may differ for a scene to be scanned as it is
_STRETCH_VALUES = 500_000


class View(Raster):
    """Reads *levels*, in working pixels: nominally 0 to 255, and 0 where invalid.

    Levels are uint8 for an 8-bit model. For any other they are float32, and the stored scaling does not clip them.

    Args:
        training: Bring the scene to the profile's ground resolution even from inside its range, and give no notices,
            since `fit_input` has given them for the whole set.
        allow_enlarging: Accept a scene over `MAX_ENLARGING` times coarser than the model's.
    """

    scale: tuple[float, float]
    """Working pixels per scene pixel, along x and y."""

    def __init__(
        self, scene: Scene, profile: InputProfile, *, training: bool = False, allow_enlarging: bool = False
    ) -> None:
        self.scene, self._training = scene, training
        self.band_names = profile.band_names
        self.dtype = np.dtype(np.uint8 if profile.dtype == "uint8" else np.float32)
        self._bands = self._match_bands(profile)

        across, down = self._ground_factors(profile, allow_enlarging)
        self.width = max(1, round(scene.width * across * profile.scale))
        self.height = max(1, round(scene.height * down * profile.scale))
        self.scale = self.width / scene.width, self.height / scene.height
        self._source = scene if self.scale == (1, 1) else scene.resampled(scene.extent, (self.width, self.height))
        self.striped = self._source.striped

        self._stretched = value_type(scene.dtype) != value_type(profile.dtype)
        low, high = self._stretch(profile) if self._stretched else (np.array(profile.low), np.array(profile.high))
        self._low, self._gain = low.astype(np.float32), (255 / (high - low)).astype(np.float32)

    def _is_unwritten(self, window: Window) -> bool:
        return self._source.is_empty(window)

    def _read(self, window: Window) -> Tile:
        tile = self._source.read(window)
        if tile.is_empty:
            return self._canvas(window).finish()
        pixels = tile.pixels
        if self._bands != list(range(pixels.shape[2])):
            pixels = np.stack([pixels[..., band] for band in self._bands], axis=2)
        if self._stretched or self.dtype != np.uint8:
            pixels = self._levels(pixels)
        if tile.valid is not None:
            pixels[~tile.valid] = 0
        return Tile(pixels, tile.valid, window)

    def _levels(self, pixels: np.ndarray) -> np.ndarray:
        height, width, _ = pixels.shape
        with np.errstate(over="ignore", invalid="ignore"):  # from nodata values, which are then replaced
            # Whole lines at a time: numpy is several times slower over a last axis as short as the bands.
            levels = pixels.astype(np.float32, copy=False).reshape(height, -1)
            levels -= np.tile(self._low, width)
            levels *= np.tile(self._gain, width)
            if self._stretched:
                levels.clip(0, 255, out=levels)
            if self.dtype == np.uint8:
                levels = np.rint(levels, out=levels).astype(np.uint8)
        return levels.reshape(pixels.shape)

    def _match_bands(self, profile: InputProfile) -> list[int]:
        needed, found = profile.band_names, self.scene.band_names
        bands = match_bands(needed, found, self.scene.bands_chosen)
        if bands is None:
            if len(found) >= len(needed):
                example = ",".join(str(number + 1) for number in range(len(needed)))
                remedy = f"Say which to use, in the model's order, with --bands (such as --bands {example})."
            else:
                remedy = "Use imagery with the model's bands, repeat some with --bands, or train a model on these."
            raise SkyspotError(
                f"{self.scene.header.name} has {describe_bands(found)}, but the model needs {describe_bands(needed)}. "
                + remedy
            )
        if len(found) > 1 and not self.scene.bands_chosen and tuple(found[band] for band in bands) != needed:
            self._notice(f"its bands are taken in order as {', '.join(needed)}; --bands gives another order")
        return bands

    def _ground_factors(self, profile: InputProfile, allow_enlarging: bool) -> tuple[float, float]:
        """How much to enlarge the scene, along x and y, to reach the model's ground resolution."""
        size_m, gsd_m = self.scene.header.pixel_size_m, profile.gsd_m
        if gsd_m is None:
            return 1.0, 1.0
        if size_m is None:
            if not self._training:  # with no scene's name, so that a folder of photographs draws one line
                log.info("An unknown resolution is taken to be the model's %.3g m; --gsd gives another.", gsd_m)
            return 1.0, 1.0
        finest, coarsest = (None if self._training else profile.gsd_range_m) or (gsd_m / _SAME_SIZE, gsd_m * _SAME_SIZE)
        if finest <= min(size_m) and max(size_m) <= min(coarsest, _SQUARE * min(size_m)):
            return 1.0, 1.0

        sides = " x ".join(dict.fromkeys(f"{side:.3g}" for side in size_m))
        enlarging = max(size_m) / gsd_m
        if enlarging > MAX_ENLARGING * _SAME_SIZE and not allow_enlarging:
            remedy = "Leave it out" if self._training else "Use finer imagery, or give --allow-enlarging"
            raise SkyspotError(
                f"{self.scene.header.name} has pixels of {sides} m, {enlarging:.1f} times the model's {gsd_m:.3g} m. "
                f"Enlarged over {MAX_ENLARGING:g} times, objects are too blurred to find. {remedy}."
            )
        self._notice(f"resampled from {sides} m per pixel to the model's {gsd_m:.3g} m")
        return size_m[0] / gsd_m, size_m[1] / gsd_m

    def _stretch(self, profile: InputProfile) -> tuple[np.ndarray, np.ndarray]:
        """The scene's own range, for values of another type than the model's."""
        values = sample_values(self.scene, _STRETCH_VALUES)[:, self._bands]
        # An 8-bit model saw its bands on one scale, and one range keeps the colours. Others saw each band stretched.
        low, high = value_range(values.reshape(-1, 1) if profile.dtype == "uint8" else values)
        self._notice(
            f"it holds {self.scene.dtype} and the model was trained on {profile.dtype}, "
            f"so values from {low.min():.6g} to {high.max():.6g} are stretched to the model's range"
        )
        return np.broadcast_to(low, len(self._bands)), np.broadcast_to(high, len(self._bands))

    def _notice(self, choice: str) -> None:
        if not self._training:
            log.info("%s: %s.", self.scene.header.name, choice)
