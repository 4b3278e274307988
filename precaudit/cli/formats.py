"""`precaudit formats`."""

import click

from precaudit.errors import InputError


# A negative number looks like an unknown option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("numbers", nargs=-1, metavar="[NUMBER]...")
def formats(numbers: tuple[str, ...]) -> None:
    """List the formats, or show what numbers become in each.

    A NUMBER is like 2049, -1e-8, 2^-14, 0x1.8p3, inf or nan. A bit pattern, like 0x3C00 or
    0b01111110, is read in the narrowest formats that have room for all its digits.
    """
    from precaudit.report.explainer import explain, overview

    try:
        blocks = [*map(explain, numbers)] or [overview()]
    except InputError as error:
        raise click.UsageError(str(error)) from error
    click.echo("\n\n".join("\n".join(lines) for lines in blocks))
