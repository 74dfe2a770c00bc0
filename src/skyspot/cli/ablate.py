"""`skyspot ablate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from skyspot.cli import options
from skyspot.cli.console import print_json, progress_bar
from skyspot.cli.data_options import Data
from skyspot.cli.train_options import Training, with_training_options


@with_training_options
def ablate(
    data: Data,
    study: Annotated[str, Option("--study", metavar="NAME|FILE.toml", help="zhao2024, min2023 or your own.")],
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder for the runs and tables.")],
    table: Annotated[str | None, Option("--table", metavar="NAME", help="Only this table, such as cumulative.")] = None,
    seeds: Annotated[int, Option("--seeds", help="Runs of each variant.")] = 3,
    minutes: Annotated[
        float | None, Option("--minutes", help="The baseline's time. Every variant gets as many steps.")
    ] = None,
    *,
    training: Training,
    resume: Annotated[bool, Option("--resume", help="Keep the runs that are done, and add the rest.")] = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train each variant of a study for the same steps, over several seeds, and tabulate the results."""
    from skyspot.api.ablate import ablate
    from skyspot.report.ablation import figures, markdown

    with progress_bar() as progress:
        tables = ablate(
            data,
            study,
            out,
            table=table,
            seeds=seeds,
            minutes=minutes,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            **training,
        )
    if as_json:
        print_json({path.stem: [figures(row, rows[0]) for row in rows] for path, rows in tables.items()})
        return
    for path, rows in tables.items():
        print(f"{path}, and .csv\n\n{markdown(rows)}")
