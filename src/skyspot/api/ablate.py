"""Measure what each change to a network is worth."""

from pathlib import Path
from typing import Any

from skyspot.api.describe import describe
from skyspot.api.train import make_job, note_unusable_gpu
from skyspot.errors import SkyspotError, needs_train_extra
from skyspot.files import replacing, user_path
from skyspot.progress import Progress, silent
from skyspot.report.ablation import Variant, markdown, write_csv
from skyspot.spec.run_folder import read_scores
from skyspot.spec.study import read_study


def ablate(
    data: str | Path,
    study: str | Path,
    out: str | Path,
    *,
    table: str | None = None,
    seeds: int = 3,
    model: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    **training: Any,
) -> dict[Path, list[Variant]]:
    """Run a study, and write each of its tables to `out` as Markdown and CSV. Returns their rows, by Markdown file.

    Args:
        study: "zhao2024", "min2023" or a TOML file.
        table: Run only this one of the study's tables.
        seeds: How many runs each variant gets, from `seed` up.
        model: The baseline, in place of the study's own.
        resume: Keep the runs that are in `out`, of this study or another, and add the rest.
        training: Other arguments of `train`. `minutes` is the first baseline run's time; every other run gets as
            many steps as that one took.
    """
    folder, plan = user_path(out), read_study(study)
    tables = {name: plan.variants(name) for name in ([table] if table else plan.tables)}
    if seeds < 1:
        raise SkyspotError(f"--seeds is {seeds}. Give 1 or more; 3 show a spread.")
    job = make_job(data, model=model or plan.model, **training)
    with needs_train_extra("An ablation"):
        from skyspot.training.ablation import run_study
    note_unusable_gpu(job)

    rows = [(name, row) for name, variants in tables.items() for row in variants]
    runs = run_study(job, [tables[name][row] for name, row in rows], seeds, folder, resume, overwrite, progress)

    progress("Timing the networks", 1)
    sizes = {run: describe(run, latency=True, device=job.device) for run in {by_seed[0] for by_seed in runs}}
    results: dict[Path, list[Variant]] = {}
    for (name, row), by_seed in zip(rows, runs, strict=True):
        size = sizes[by_seed[0]]
        variant = Variant(row, [*map(read_scores, by_seed)], size.parameters_fused, size.gflops, size.latency_ms)
        results.setdefault(folder / f"{Path(study).stem}-{name}.md", []).append(variant)
    for path, variants in results.items():
        write_csv(variants, path.with_suffix(".csv"))
        with replacing(path) as draft:
            draft.write_text(markdown(variants), encoding="utf-8")
    return results
