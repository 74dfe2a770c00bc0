"""What `evaluate` gives: scores, as text, JSON or a page."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from skyspot.formats.dataset import Dataset
from skyspot.formats.kinship import TILE_NAME
from skyspot.formats.text import listed
from skyspot.inference.passes import ONE_PASS, Passes
from skyspot.report.doubts import FEWEST_TO_SCORE
from skyspot.report.page import Page
from skyspot.scoring.intervals import Intervals
from skyspot.scoring.scores import Scores
from skyspot.scoring.tables import bias
from skyspot.table import percent


@dataclass(frozen=True)
class Evaluation:
    """Scores, with all that must be known to compare them with others.

    Attributes:
        source: The model or detections file.
        split: Which part of the data was scored, in words.
        dataset: That part.
        intervals: 95% intervals on the means; None where the objects are all in one place.
        passes: The scales and flips at which the model looked.
        bands: Those that were asked for, which the page shows.
    """

    source: str
    split: str
    dataset: Dataset
    scores: Scores
    intervals: Intervals | None
    passes: Passes = ONE_PASS
    bands: Sequence[int] | None = None

    def __repr__(self) -> str:
        return f"<Evaluation of {self.source} on {self.split}: {self.scores!r}>"

    @property
    def on_tiles(self) -> bool:
        """Whether the images are named as tiles of larger scenes. Scores on the scenes would differ."""
        return all(TILE_NAME.fullmatch(image.path.stem) for image in self.dataset.images)

    @property
    def summary(self) -> dict[str, str]:
        """What was scored and how, and the main results, as lines of text by heading."""
        scores, intervals = self.scores, self.intervals
        images = "image" + "s" * (scores.images != 1)
        unit = "tiles, not whole scenes" if self.on_tiles else f"{images}, not cut into tiles"
        lines = {
            "Data": f"{self.split}; {scores.objects:,} objects in {scores.images:,} {unit}",
            "Protocol": scores.protocol.describe(),
        }
        counts = {name: row.objects for name, row in scores.classes.items() if row.objects}
        rare = [f"{name} ({count})" for name, count in counts.items() if count < FEWEST_TO_SCORE]
        if 0 < len(rare) < len(counts):
            lines["Rare classes"] = f"{listed(rare)}: few objects, but a full share in the means"
        if self.passes != ONE_PASS:
            lines["Passes"] = f"scales {self.passes.spelt}" + ", with flips" * self.passes.flips
        if scores.official:
            figures = ", ".join(
                f"{name.upper().replace('_', ' ')} {percent(value if value >= 0 else None)}"
                for name, value in scores.official.items()
            )
            lines["Official"] = figures + " (classes weighted by their images)" * scores.protocol.weighted
        for name, mean, interval in (
            ("mAP50", scores.map50, intervals and intervals.map50),
            ("mAP", scores.map, intervals and intervals.map),
        ):
            if mean is not None:
                lines[name] = percent(mean)
            if intervals and interval:
                drawn = "blocks of the few images" if intervals.unit == "blocks" else intervals.unit
                lines[name] += f" (95% interval {' to '.join(map(percent, interval))}, over {drawn})"
        lines["Best F1"] = (
            f"{percent(scores.f1)} at a score of {scores.best_score:.3g}: "
            f"precision {percent(scores.precision)}, recall {percent(scores.recall)}"
        )
        lines["Counts"] = f"bias {bias(scores.count_bias)}, mean error {scores.count_error:.1f} objects an image"
        rates = {"megapixel": scores.false_alarms_per_megapixel, "km²": scores.false_alarms_per_km2}
        lines["False alarms"] = ", ".join(
            [
                f"{scores.false_alarms:,}",
                *(f"{rate:,.2f} per {area}" for area, rate in rates.items() if rate is not None),
            ]
        )
        return lines

    def page(self) -> Page:
        """Curves, the confusion matrix and pictures of the errors."""
        from skyspot.report.score_page import score_page

        return score_page(Path(self.source).absolute().name, self.summary, self.dataset, self.scores, self.bands)

    def _repr_html_(self) -> str:
        return self.scores._repr_html_()

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "split": self.split,
            "on_tiles": self.on_tiles,
            **asdict(self.passes),
            "official_protocol": self.dataset.protocol,
            **self.scores.to_json(),
            "intervals": None if self.intervals is None else asdict(self.intervals),
        }
