"""The flags that several commands share."""

from typing import Annotated

import typer

Vault = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="The folder that holds .smarthole/.")
]
Model = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="offline, anthropic:NAME or openai:NAME."),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Your own model server. For openai, end it with /v1."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Retrospection = Annotated[bool | None, typer.Option(help="Review each conversation when it ends.")]
IdleTimeout = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The silence that ends a conversation: 90s, 30m."),
]
