"""Show which parts of an image make a model detect what it does."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely

from skyspot.api.models import find_model, short_names
from skyspot.errors import SkyspotError, needs_train_extra
from skyspot.files import paths_among, refuse_existing, refuse_unwritable, user_path
from skyspot.formats.names import plain
from skyspot.formats.text import listed
from skyspot.formats.writing import refuse_input
from skyspot.geometry import Detections
from skyspot.imagery import Scene, SceneHeader, Source, View, Window, open_scene, tile_grid
from skyspot.inference.finder import Finder
from skyspot.inference.plan import SIDE_STEP_PX
from skyspot.progress import Progress, silent
from skyspot.report.drawing import Picture
from skyspot.report.gallery import window_around
from skyspot.report.heat import HeatMap, draw_heat, write_heat
from skyspot.report.style import PICTURE_SUFFIXES, save_picture
from skyspot.spec.metadata import ModelInfo

log = logging.getLogger(__name__)

GEOTIFF_SUFFIXES = (".tif", ".tiff")
TILE_PX = 640  # gradients take far more memory than detection does
LARGEST_HEAT_PX = 4096
CONTEXT, LEAST_CONTEXT_PX = 4, 96  # the picture around one detection: in objects, and at the least


@dataclass(frozen=True, repr=False)
class Explanation:
    """A `HeatMap` for each model, and a figure of them all. `inputs` are the files that `save` must not replace."""

    header: SceneHeader
    maps: tuple[HeatMap, ...]
    figure: Picture
    inputs: Sequence[Path] = ()

    def __repr__(self) -> str:
        return f"<Explanation of {self.header.name}: {'; '.join(map(str, self.maps))}>"

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the figure; or, to a .tif, the heat itself, on the scene's ground."""
        path, header = user_path(path), self.header
        _check_output(path, header, self.inputs, overwrite)
        if header.georeference and path.suffix.lower() in GEOTIFF_SUFFIXES:
            write_heat(path, (header.width, header.height), header.georeference, self.maps)
        else:
            save_picture(self.figure, path)

    def _repr_png_(self) -> bytes:
        return self.figure._repr_png_()


def explain(
    source: Source,
    *models: str | Path,
    out: str | Path | None = None,
    class_name: str | None = None,
    at: tuple[float, float] | None = None,
    layer: str = "neck",
    pooled: bool = False,
    bands: Sequence[int] | None = None,
    gsd_m: float | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Explanation:
    """Heat maps of each model's detections in one scene, by LayerCAM or, with `pooled`, by Grad-CAM.

    Args:
        models: Run folders, .safetensors files or the built-in model's name. Other exports have no gradients.
        out: A picture to write, or a GeoTIFF for a georeferenced scene.
        class_name: Explain only the detections of this class.
        at: Explain only the best detection that covers this x, y in scene pixels, however faint it is.
        layer: "backbone", "neck" or "head", for all strides; or one stride of those, such as "neck.8".
        pooled: Give each channel one weight for a whole tile, where by default each place has its own.
    """
    if not models:
        raise SkyspotError("There is no model to explain. Give one with -m.")
    stored = [find_model(model) for model in models]
    weights = [files.need_weights("a heat map") for files in stored]
    for files in stored:
        files.note_terms()
    inputs = paths_among([source])
    with open_scene(source, bands=bands, gsd_m=gsd_m) as scene:
        if out is not None:
            _check_output(user_path(out), scene.header, inputs, overwrite)
        if at and not (0 <= at[0] <= scene.width and 0 <= at[1] <= scene.height):
            raise SkyspotError(
                f"--at {at[0]:g},{at[1]:g} is outside {scene.header.name}, which is {scene.width} x {scene.height} px. "
                "Give pixels from its top left corner."
            )
        with needs_train_extra("A heat map"):
            from skyspot.nn.devices import pick_device
            from skyspot.nn.gradcam import GradCam
            from skyspot.nn.runtime import TorchRuntime
            from skyspot.nn.weights import load_weights
        chosen = pick_device(device)
        loaded = [
            (GradCam(network, layer, chosen, pooled), info, _label_of(class_name, info, model))
            for model, (network, info) in zip(models, map(load_weights, weights), strict=True)
        ]
        maps: list[HeatMap] = []
        for name, (grad_cam, info, label) in zip(short_names(models), loaded, strict=True):
            progress(f"Explaining {name}", len(maps) / len(models))
            finder = Finder(TorchRuntime(grad_cam.network, chosen), info)
            targets, subject = _targets(finder, scene, label, at)
            if not len(targets):
                log.warning("%s has %s, so there is no heat. --at X,Y explains a faint detection.", name, subject)
            heat = _heat(grad_cam, finder, scene, targets)
            maps.append(HeatMap(name, subject, heat, targets, info.classes, grad_cam.method, layer))
        explanation = Explanation(scene.header, tuple(maps), draw_heat(scene, _window(scene, maps, at), maps), inputs)
    if out is not None:
        explanation.save(out, overwrite=overwrite)
    return explanation


def _check_output(path: Path, header: SceneHeader, inputs: Sequence[Path], overwrite: bool) -> None:
    if path.suffix.lower() not in (*PICTURE_SUFFIXES, *GEOTIFF_SUFFIXES):
        raise SkyspotError(f"{path}: the name must end with one of {', '.join(PICTURE_SUFFIXES + GEOTIFF_SUFFIXES)}.")
    if path.suffix.lower() in GEOTIFF_SUFFIXES and not header.georeference:
        raise SkyspotError(f"{path}: {header.name} is not georeferenced, so it gives no GeoTIFF. Write a .png.")
    refuse_unwritable(path)
    refuse_input(path, inputs)
    refuse_existing(path, overwrite)


def _label_of(class_name: str | None, info: ModelInfo, model: str | Path) -> int | None:
    if class_name is None:
        return None
    if class_name in info.classes:
        return info.classes.index(class_name)
    alike = [label for label, name in enumerate(info.classes) if plain(name) == plain(class_name)]
    if len(alike) != 1:
        raise SkyspotError(f"{model} has no class called {class_name}. Choose from: {listed(info.classes, 100)}.")
    return alike[0]


def _targets(finder: Finder, scene: Scene, label: int | None, at: tuple[float, float] | None) -> tuple[Detections, str]:
    """The detections to explain, in scene pixels, and words for them."""
    info = finder.info
    if at is None:
        found = finder.find(scene, min_score=info.min_score)
    else:
        reach_px = info.object_sizes_px.largest / min(View(scene, info.input).scale)
        found = finder.find(scene, min_score=finder.scoring_floor, area=shapely.Point(at).buffer(reach_px))
        found = found[shapely.intersects_xy(shapely.polygons(found.outlines), *at)]
    if label is not None:
        found = found[found.labels == label]
    kind = "" if label is None else f" of {info.classes[label]}"
    if at is None:
        return found, f"{len(found):,} detection{'s' * (len(found) != 1)}{kind} from a score of {info.min_score:.2f}"
    if not len(found):
        return found, f"no detection{kind} at {at[0]:g},{at[1]:g}"
    best = found[[int(found.scores.argmax())]]
    return best, f"{info.classes[best.labels[0]]} with a score of {best.scores[0]:.2g}"


def _heat(
    grad_cam: Callable[[np.ndarray, Detections], np.ndarray], finder: Finder, scene: Scene, targets: Detections
) -> np.ndarray:
    """Explain each target in the tile whose middle is nearest, and add the tiles up on a grid over the scene."""
    view, info = View(scene, finder.info.input), finder.info
    tile_px, overlap_px = finder.tiling(info.crop_px if info.architecture.depends_on_tile_size else TILE_PX, None)
    windows = [
        window for row in tile_grid(view.width, view.height, tile_px or TILE_PX, overlap_px).rows() for window in row
    ]
    middles = Detections([window.bounds for window in windows]).centers
    targets = targets.moved(view.scale)
    nearest = shapely.STRtree(shapely.points(middles)).nearest(shapely.points(targets.centers))

    shrink = min(LARGEST_HEAT_PX / max(scene.width, scene.height), 1)
    size = np.ceil(np.multiply((scene.width, scene.height), shrink)).astype(int)
    heat = np.zeros(size[::-1], np.float32)
    for index in np.unique(nearest):
        window = windows[index]
        padded = Window(window.x, window.y, *(side + -side % SIDE_STEP_PX for side in (window.width, window.height)))
        tile = grad_cam(view.read(padded).pixels, targets[nearest == index].moved(offset=(-window.x, -window.y)))
        x1, y1, x2, y2 = (np.reshape(window.bounds, (2, 2)) * size / (view.width, view.height)).round().astype(int).flat
        if x2 > x1 and y2 > y1:
            tile = tile[: window.height, : window.width]
            method = cv2.INTER_AREA if x2 - x1 < window.width else cv2.INTER_LINEAR
            heat[y1:y2, x1:x2] += cv2.resize(tile, (x2 - x1, y2 - y1), interpolation=method)
    return heat / (heat.max() or 1)


def _window(scene: Scene, maps: Sequence[HeatMap], at: tuple[float, float] | None) -> Window:
    if at is None:
        return scene.extent
    side_px = CONTEXT * max(each.targets.sizes.max(initial=0) for each in maps)
    return window_around(np.array(at), max(side_px, LEAST_CONTEXT_PX), scene.width, scene.height)
