"""Count the objects of a layer, by zone and class."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely

from skyspot.errors import SkyspotError
from skyspot.files import paths_among, refuse_existing, replacing, user_path
from skyspot.formats.layers import geopackage
from skyspot.formats.layers.ground import reproject_area
from skyspot.formats.layers.spreadsheet import write_rows
from skyspot.formats.layers.survey import Survey, read_survey
from skyspot.formats.layers.zones import Zone, read_polygons, read_zones
from skyspot.formats.writing import refuse_input
from skyspot.scoring.counts import Total, count_objects
from skyspot.scoring.zone_tally import Count

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

log = logging.getLogger(__name__)

MAP_SUFFIXES = (".gpkg", ".geojson")
OUT_SUFFIXES = (".csv", ".json", *MAP_SUFFIXES)
SIGNIFICANT_DIGITS = 6


@dataclass(frozen=True)
class Counts:
    """A table of counts, and the zones that it is about."""

    rows: Sequence[Count]
    zones: Sequence[Zone]
    crs: str | None

    def to_json(self) -> list[dict[str, Any]]:
        """One record for each row. They have an `image` only where scenes are counted apart."""
        by_scene = any(row.image is not None for row in self.rows)
        return [
            {
                "class" if name == "class_name" else name: _rounded(value)
                for name, value in vars(row).items()
                if by_scene or name != "image"
            }
            for row in self.rows
        ]

    def to_geopandas(self) -> "GeoDataFrame":
        """The rows, each with its zone's outline."""
        from geopandas import GeoDataFrame

        areas = {zone.name: zone.area for zone in self.zones}
        frame = GeoDataFrame(self.to_json(), geometry=[areas.get(row.zone) for row in self.rows], crs=self.crs)
        return frame.astype({"count": "Int64", "scanned_km2": float, "coverage": float, "per_km2": float})


def count(
    layer: str | Path,
    zones: str | Path | None = None,
    out: str | Path | None = None,
    *,
    total: Total | None = None,
    by_scene: bool = False,
    aoi: str | Path | None = None,
    min_score: float | None = None,
    layer_name: str | None = None,
    class_column: str | None = None,
    zones_layer: str | None = None,
    zone_column: str | None = None,
    overwrite: bool = False,
) -> Counts:
    """Count objects by their centres, and write the table to `out` if that is given.

    Args:
        layer: Any vector file or CSV of objects.
        zones: A vector file of polygons.
        total: How to add up scenes that overlap. Without it they are counted apart.
        aoi: A vector file of the area to keep to. For a layer with no table of scenes it says what ground was
            surveyed, and "all" says that every zone was.
        min_score: Leave out objects that score less. Those with no score are kept.
    """
    layer, zones = user_path(layer), None if zones is None else user_path(zones)
    if out is not None:
        out = user_path(out)
        _check_out(out, paths_among([layer, zones, aoi]), bool(zones), overwrite)
    if min_score is not None and not 0 <= min_score <= 1:
        raise SkyspotError(f"--min-score {min_score:g}: scores run from 0 to 1.")
    if zones is None and (zones_layer or zone_column):
        raise SkyspotError("--zones-layer and --zone-column describe a file of zones. Name it with --zones.")
    # Objects go to the zones' CRS, and not the reverse: a point moves exactly, and a border does not.
    named, crs = ([], None) if zones is None else read_zones(zones, zones_layer, zone_column)
    survey = read_survey(layer, crs, layer=layer_name, class_column=class_column, min_score=min_score)
    survey = _confined(survey, named, aoi)
    if survey.crs and survey.scanned is None:
        log.info(
            f"{layer.name} has no table of scenes, so there are no densities, and 0 may mean never surveyed. "
            "To say what ground was surveyed, give --aoi FILE, or --aoi all for every zone."
        )
    counts = Counts(count_objects(survey, named, total=total, by_scene=by_scene), named, survey.crs)
    names = {zone.name for zone in named}
    if (
        named
        and len(survey.labels)
        and not any(row.count or row.scanned_km2 for row in counts.rows if row.zone in names)
    ):
        log.warning(f"No object lies in any zone of {zones}. Check that both files are of one place.")
    if out is not None:
        _write(counts, out)
    return counts


def _confined(survey: Survey, zones: Sequence[Zone], aoi: str | Path | None) -> Survey:
    if aoi is None or (aoi == "all" and survey.scanned is not None):
        return survey
    if survey.crs is None:
        raise SkyspotError("--aoi: the layer has no coordinates on a map. Count without the option.")
    if aoi != "all":
        _, areas, crs = read_polygons(*geopackage.split_layer(Path(aoi)))
        return survey.within(shapely.union_all([reproject_area(area, crs, survey.crs) for area in areas]))
    if not zones:
        raise SkyspotError("--aoi all says that every zone was surveyed. Name the zones with --zones.")
    return replace(survey, scanned={"": shapely.union_all([zone.area for zone in zones])})


def _check_out(out: Path, inputs: Sequence[Path], has_zones: bool, overwrite: bool) -> None:
    if out.suffix.lower() not in OUT_SUFFIXES:
        raise SkyspotError(f"{out}: the name for a table of counts must end with one of {', '.join(OUT_SUFFIXES)}.")
    if out.suffix.lower() in MAP_SUFFIXES and not has_zones:
        raise SkyspotError(f"{out}: a map of counts needs --zones. Give those, or write a .csv file.")
    refuse_input(out, inputs)
    refuse_existing(out, overwrite)
    geopackage.refuse_open(out)


def _write(counts: Counts, out: Path) -> None:
    records = counts.to_json()
    with replacing(out) as draft:
        match out.suffix.lower():
            case ".csv":
                write_rows(draft, list(records[0]), (record.values() for record in records))
            case ".json":
                draft.write_text(json.dumps(records, indent=2), "utf-8")
            case ".geojson":
                draft.write_text(counts.to_geopandas().to_json(to_wgs84=True, drop_id=True), "utf-8")
            case ".gpkg":
                _write_geopackage(counts, draft, earlier=out)


def _write_geopackage(counts: Counts, path: Path, earlier: Path) -> None:
    if geopackage.is_database(earlier):
        shutil.copyfile(earlier, path)  # its other layers survive
    try:
        # No index: GDAL builds that as it closes the file, when a full disk goes unreported.
        counts.to_geopandas().to_file(path, driver="GPKG", layer="counts", promote_to_multi=True, SPATIAL_INDEX="NO")
    except RuntimeError as error:  # the base of pyogrio's errors
        raise OSError(str(error)) from error


def _rounded(value: object) -> object:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value
