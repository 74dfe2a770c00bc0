"""The rules of each benchmark, as values that the one matcher follows."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from skyspot.errors import SkyspotError


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How detections are matched with objects, and how the matches become a score.

    Attributes:
        overlap: IoU of upright boxes, IoU of polygons, or 1 − distance between centers / the label's size.
        thresholds: The overlaps at which to match, rising from 0.5.
        strict: A match must exceed the threshold, not only reach it.
        inclusive_pixels: A side of an upright box is x2 − x1 + 1.
        best_only: A detection gets the object that it overlaps most or none, where otherwise it tries the next one.
        recall_points: The recalls at which AP samples precision; None takes the whole area under the curve.
        max_detections: How many detections are scored in each image, or None for all.
        cap_per_class: The cap applies to each class, by score; otherwise to all together, in the order given.
        recall_caps: Lower caps at which average recall is reported too.
        area_bins: Name, least and greatest area in square pixels of the official size bins.
        masks_regions: Whatever lies half under ignore regions is removed, in place of treating those as crowds.
        counts_crowds: A crowd counts as an object to be found, though no detection can find it.
        weighted: The official mean weights each class by the images that contain it.
    """

    name: str
    overlap: Literal["box", "polygon", "distance"] = "box"
    thresholds: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())
    strict: bool = False
    inclusive_pixels: bool = False
    best_only: bool = False
    recall_points: tuple[float, ...] | None = tuple(np.linspace(0, 1, 101).tolist())
    max_detections: int | None = None
    cap_per_class: bool = True
    recall_caps: tuple[int, ...] = ()
    area_bins: tuple[tuple[str, float, float], ...] = ()
    masks_regions: bool = False
    counts_crowds: bool = False
    weighted: bool = False

    def describe(self) -> str:
        """The name and the rules that most affect a score, in one line."""
        if self.overlap == "distance":
            match = "centers within half the point size"
        else:
            span = "0.5" if len(self.thresholds) == 1 else f"0.5 to {self.thresholds[-1]:g}"
            match = f"{self.overlap} IoU {span}"
        points = "all" if self.recall_points is None else len(self.recall_points)
        scope = "image and class" if self.cap_per_class else "image"
        cap = "no cap" if self.max_detections is None else f"at most {self.max_detections} detections per {scope}"
        return f"{self.name} ({match}, {points}-point AP, {cap})"


DEFAULT_PROTOCOL = Protocol(name="default")
POINT_PROTOCOL = Protocol(name="points", overlap="distance", thresholds=(0.5,))

_VOC12 = Protocol(
    name="voc12", thresholds=(0.5,), strict=True, inclusive_pixels=True, best_only=True, recall_points=None
)
# As in the official scorers, i × 0.1 lies just above 0.3, 0.6 and 0.7, so exactly those recalls miss their points.
_VOC07 = replace(_VOC12, name="voc07", recall_points=tuple(i * 0.1 for i in range(11)))
_COCO = Protocol(
    name="coco",
    max_detections=100,
    recall_caps=(1, 10),
    area_bins=(("small", 0, 32**2), ("medium", 32**2, 96**2), ("large", 96**2, 1e10)),
)
_VISDRONE = Protocol(
    name="visdrone",
    recall_points=None,
    max_detections=500,
    cap_per_class=False,
    recall_caps=(1, 10, 100),
    masks_regions=True,
    counts_crowds=True,
    weighted=True,
)
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (DEFAULT_PROTOCOL, _COCO, _VOC07, _VOC12, replace(_VOC07, name="dota"), _VISDRONE)
}


def choose_protocol(
    name: str | None = None, *, points: bool = False, oriented: bool = False, max_detections: int | None = None
) -> Protocol:
    """The protocol of that name, or else the default for the kind of label, with a user's changes."""
    if name is not None and name not in PROTOCOLS:
        raise SkyspotError(f"There is no protocol called {name!r}. Choose from: {', '.join(PROTOCOLS)}.")
    if max_detections is not None and max_detections < 1:
        raise SkyspotError(f"--max-detections is {max_detections}, which would score nothing. Give 1 or more.")
    protocol = PROTOCOLS[name or DEFAULT_PROTOCOL.name]
    if points:
        if oriented or protocol is not DEFAULT_PROTOCOL:
            raise SkyspotError(
                "The labels are points, which have no outline to overlap and are scored by distance. "
                "Leave out --protocol and --oriented."
            )
        protocol = POINT_PROTOCOL
    if oriented:
        protocol = replace(protocol, overlap="polygon", inclusive_pixels=False)
    return replace(protocol, max_detections=max_detections or protocol.max_detections)
