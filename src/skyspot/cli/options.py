"""Options that several commands share, and the parsing of those that are lists."""

from pathlib import Path
from typing import Annotated

from typer import Option

from skyspot.errors import SkyspotError
from skyspot.spec import built_in

MODEL_HELP = f"A run folder, a .safetensors or .onnx file, or the built-in {built_in.NAME}."
Device = Annotated[str | None, Option("--device", help="cpu, cuda, cuda:N or mps. Default: the best present.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Leave only JSON on standard output.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. May be given many times.")
]

# Of detect and explain. Commands that take DATA have these among their label-reading options.
BANDS_HELP, GSD_HELP = "The bands to use, counted from 1.", "Pixel size, for imagery that states none."
Bands = Annotated[str | None, Option("--bands", metavar="3,2,1", help=BANDS_HELP)]
Gsd = Annotated[float | None, Option("--gsd", metavar="METRES", help=GSD_HELP)]

# Of detect and evaluate.
Scales = Annotated[str, Option("--scales", metavar="0.5,1,1.5", help="Look at each of these sizes, and merge.")]
Flips = Annotated[bool, Option("--flips", help="Look at the mirror images too, and merge.")]

# Of train and ablate.
Minutes = Annotated[float | None, Option("--minutes", help="A bound on a run's time, validation and export included.")]
Epochs = Annotated[float | None, Option("--epochs", help="A length in passes over the training imagery.")]
Architecture = Annotated[
    str | None, Option("--model", metavar="NAME", help="One of those that `skyspot models` lists.")
]
Recipe = Annotated[
    str | None, Option("--recipe", metavar="NAME|FILE.toml", help="A paper's experiment, or your own file of settings.")
]
Val = Annotated[Path | None, Option("--val", metavar="DATA", help="Other data to validate on.")]
Weights = Annotated[
    str | None, Option("--weights", metavar="MODEL", help=f"A model to start from, such as {built_in.NAME}.")
]
Seed = Annotated[int | None, Option("--seed", help="Decides the first weights and the crops. Default: 0.")]

# Of evaluate and compare; the first, of inspect too.
PageOut = Annotated[Path | None, Option("--out", "-o", metavar="PAGE.html", help="Also write a page of figures.")]
Split = Annotated[
    str | None,
    Option("--split", metavar="NAME", help="train, val, test, val,test or all. Default: val, or all not trained on."),
]
Protocol = Annotated[
    str | None,
    Option("--protocol", metavar="NAME", help="coco, voc07, voc12, dota or visdrone. Default: COCO's, with no cap."),
]
MaxDetections = Annotated[
    int | None, Option("--max-detections", metavar="N", help="A cap in place of the protocol's own.")
]


def parse_bands(text: str | None) -> tuple[int, ...] | None:
    if not all(band.isdecimal() for band in comma_items(text)):
        raise SkyspotError(f"--bands {text}: give band numbers with commas between them, such as 3,2,1.")
    return tuple(map(int, comma_items(text))) or None


def parse_scales(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, comma_items(text)))
    except ValueError:
        raise SkyspotError(f"--scales {text}: give factors with commas between them, such as 0.5,1,1.5.") from None


def comma_items(text: str | None) -> tuple[str, ...]:
    return tuple(item.strip() for item in (text or "").split(",") if item.strip())
