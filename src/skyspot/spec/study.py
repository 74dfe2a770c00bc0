"""An ablation study: a baseline, named changes to it, and tables of those changes, alone or piled up."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from skyspot.errors import SkyspotError
from skyspot.spec.overrides import read_toml

BASELINE = "baseline"


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    cumulative: bool = False
    rows: tuple[str, ...] | None = None  # names of changes; all of them by default


class Study(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str | None = None
    changes: dict[str, dict[str, Any]] = Field(min_length=1)
    tables: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Table] = Field({"alone": Table()}, min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if BASELINE in self.changes:
            raise ValueError(f"the name {BASELINE} is kept for the unchanged network")
        for name, table in self.tables.items():
            if unknown := set(table.rows or ()) - self.changes.keys():
                raise ValueError(f"table {name} has rows that are not under [changes]: {', '.join(sorted(unknown))}")
        return self

    def variants(self, table: str) -> dict[str, dict[str, Any]]:
        """The settings that each row of a table changes, the baseline first."""
        if table not in self.tables:
            raise SkyspotError(f"The study has no table named {table}. Its tables are: {', '.join(self.tables)}.")
        cumulative = self.tables[table].cumulative
        variants: dict[str, dict[str, Any]] = {BASELINE: {}}
        changed: dict[str, Any] = {}
        for name in self.tables[table].rows or self.changes:
            changed = (changed if cumulative else {}) | self.changes[name]
            variants[f"+ {name}" if cumulative else name] = changed
        return variants


def read_study(name: str | Path) -> Study:
    try:
        return Study.model_validate(read_toml(name, Path(__file__).with_name("studies"), "study"))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "study"
        raise SkyspotError(f"{name}: {place}: {fault['msg'].removeprefix('Value error, ')}.") from None
