"""The `countermove` command. Each subcommand imports its work late, so --help is instant."""

from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """How accurate is a model that adapts to its test data, when an attacker writes that data?"""


@app.command("demo")
def demo_command(
    seed: Annotated[int, typer.Option(min=0, help="For training, attacks and scoring.")] = 0,
    json: Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")] = False,
) -> None:
    """Train a digit classifier, defend it with DANN and attack both. Works offline."""
    from countermove.cli.demo import run, show

    result = run(seed)
    if json:
        print(result.model_dump_json())
    else:
        show(result)
