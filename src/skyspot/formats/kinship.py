"""Which images show the same things: copies of one file, tiles of one scene, frames of one sequence, shared ground."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import shapely

from skyspot.formats.dataset import LabelledImage
from skyspot.imagery import Georeference, open_scene

TILE_NAME = re.compile(r"(.+?)__(\d*\.?\d+)__(\d+)___(\d+)")  # scene, scale, left, top
BOUNDS_NAME = re.compile(r"(.+)_(\d{1,6})_(\d{1,6})_(\d{1,6})_(\d{1,6})")  # scene, x1, y1, x2, y2
# Names that tell of a sequence, but leave it to their folder to say which.
NUMBERED_NAME = re.compile(r"(?:frame|tile|patch|chip|crop|slice)[_-]?\d+|dji_\d.*", re.IGNORECASE)
# Other names that tell of a parent scene or a sequence, which is each pattern's first group.
FAMILY_NAMES = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\d{7})_\d{5}_d_\d{7}",  # VisDrone
        r"(.+?)[_-](?:tile|patch|chip|crop|slice|frame)[_-]?\d[\d_-]*",
        r"(.+?)[_-](?:x|y|r|c|row|col)[_-]?\d+[_-]?(?:x|y|r|c|row|col)[_-]?\d+",
        r"(.*[a-z].*?)(?:_\d{1,5}){4}",  # scene_x1_y1_x2_y2
        r"(.+)_\d{1,5}_\d{1,5}",  # scene_x_y
    )
)
ROBOFLOW_COPY = re.compile(r"(.+)_[a-z]{3,4}\.rf\.[0-9a-z]+", re.IGNORECASE)
SAMPLES, SAMPLE_BYTES = 16, 4096

Mapping2D = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Place:
    """Where an image lies in a frame that others may share: the globe, or the pixels of the scene it was cut from."""

    frame: str
    outward: Mapping2D  # (N, 2) scene pixels to the frame
    inward: Mapping2D
    crs: str | None = None  # the image's own, where the frame is the globe

    def to_frame(self, area: shapely.Geometry) -> shapely.Geometry:
        return _mapped(area, self.outward)

    def to_pixels(self, area: shapely.Geometry) -> shapely.Geometry:
        return _mapped(area, self.inward)


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def fingerprint(path: Path) -> str:
    """Knows a file by its content, wherever it is moved. A large one is sampled at even steps, ends included."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= SAMPLES * SAMPLE_BYTES:
            return digest(file.read())
        samples = [str(size).encode()]
        for step in range(SAMPLES):
            file.seek((size - SAMPLE_BYTES) * step // (SAMPLES - 1))
            samples.append(file.read(SAMPLE_BYTES))
    return digest(b"".join(samples))


def scene_frame(stem: str) -> str:
    """The frame of a scene's own pixels. It is a digest, since it is stored in models, which get passed around."""
    return digest(stem.encode(errors="replace"))


def place_of(image: LabelledImage) -> Place | None:
    """None for a plain image, which says nothing of where it lies."""
    with open_scene(image.path, bands=[1]) as scene:
        georeference = scene.header.georeference
    if georeference:
        return _on_globe(georeference)
    if (tile := TILE_NAME.fullmatch(image.path.stem)) and float(tile[2]):
        return _in_scene(tile[1], np.array([float(tile[3]), float(tile[4])]), float(tile[2]))
    if tile := BOUNDS_NAME.fullmatch(image.path.stem):
        start, end = np.array(tile.groups()[1:], float).reshape(2, 2)
        if (end - start).tolist() == [image.width, image.height]:
            return _in_scene(tile[1], start, 1)
    return None


def _in_scene(stem: str, origin: np.ndarray, scale: float) -> Place:
    return Place(scene_frame(stem), lambda points: (points + origin) / scale, lambda points: points * scale - origin)


def own_place(image: LabelledImage) -> Place:
    """A plain image as the parent of any tiles that are named after it."""
    return Place(scene_frame(image.path.stem), np.asarray, np.asarray)


def related_groups(
    images: Sequence[LabelledImage], places: Sequence[Place | None], *, by_family: bool = True
) -> list[list[int]]:
    """The indices of images that must stay on one side of a split, because they may show the same objects.

    Without `by_family`, being named after one scene or sequence does not tie images together.
    """
    leaders = list(range(len(images)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    def join(a: int, b: int) -> None:
        first, second = sorted((leader(a), leader(b)))
        leaders[second] = first

    stems = [PurePosixPath(image.name).stem for image in images]
    families = list(map(_family, images, places) if by_family else map(_original, stems))
    parents = set(families)
    first_with: dict[object, int] = {}
    sizes = [image.path.stat().st_size for image in images]
    first_of_size = {size: index for index, size in enumerate(sizes)}
    shared_sizes = {size for index, size in enumerate(sizes) if first_of_size[size] != index}
    for index, image in enumerate(images):
        if family := families[index] or (stems[index] in parents and stems[index]):
            first = first_with.setdefault(("family", family), index)
            place, other = places[index], places[first]
            # Tiles share their scene's CRS. Namesakes in another may be too far away to be cut in one frame.
            if place and other and place.crs != other.crs:
                first = first_with.setdefault(("family", family, place.crs), index)
            join(index, first)
        if sizes[index] in shared_sizes:
            join(index, first_with.setdefault(("content", fingerprint(image.path)), index))
    for a, b in _overlaps(images, places):
        join(a, b)

    groups = defaultdict(list)
    for index in range(len(images)):
        groups[leader(index)].append(index)
    return list(groups.values())


def _original(stem: str) -> str | None:
    """The stem of the image that this one is Roboflow's copy of."""
    copy = ROBOFLOW_COPY.fullmatch(stem)
    return copy[1] if copy else None


def _family(image: LabelledImage, place: Place | None) -> str | None:
    path = PurePosixPath(image.name)
    original = _original(path.stem)
    stem = original or path.stem
    if place is None and NUMBERED_NAME.fullmatch(stem):
        return f"{path.parent}/"
    matches = (pattern.fullmatch(stem) for pattern in (TILE_NAME, *FAMILY_NAMES))
    return next((match[1] for match in matches if match), original)


def _overlaps(images: Sequence[LabelledImage], places: Sequence[Place | None]) -> list[tuple[int, int]]:
    """Pairs of images whose labelled ground overlaps. Half a pixel is taken off, so that neighbours do not count."""
    grounds = np.array(
        [place and place.to_frame(image.ground.buffer(-0.5, 1)) for image, place in zip(images, places, strict=True)]
    )
    frames = [place and place.frame for place in places]
    pairs = shapely.STRtree(grounds).query(grounds, "intersects").T.tolist()
    return [(a, b) for a, b in pairs if a < b and frames[a] == frames[b]]


def _on_globe(georeference: Georeference) -> Place:
    from skyspot.formats.layers.ground import LON_LAT, on_earth, reproject_points  # pyproj is slow to import

    crs = georeference.crs.to_wkt()
    if not on_earth(crs):
        return Place(digest(crs.encode()), georeference.to_map, georeference.to_pixels)
    middle = reproject_points(georeference.to_map(np.array([georeference.centre_px])), crs, LON_LAT)[0, 0]

    def outward(points: np.ndarray) -> np.ndarray:
        degrees = reproject_points(georeference.to_map(points), crs, LON_LAT)
        degrees[:, 0] -= 360 * np.round((degrees[:, 0] - middle) / 360)  # a scene on the antimeridian stays whole
        return degrees

    return Place(LON_LAT, outward, lambda points: georeference.to_pixels(reproject_points(points, LON_LAT, crs)), crs)


def _mapped(area: shapely.Geometry, mapping: Mapping2D) -> shapely.Geometry:
    if area.is_empty:
        return area
    curved = shapely.transform(area.segmentize(area.length / 16), mapping)  # straight edges bend between frames
    return shapely.make_valid(curved, method="structure", keep_collapsed=False)
