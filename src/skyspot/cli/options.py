"""Options that several commands share."""

from typing import Annotated

from typer import Option

Device = Annotated[str | None, Option("--device", help="cpu, cuda, cuda:N or mps. Default: the best present.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Leave only JSON on standard output.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. May be given many times.")
]
