"""`netwright eval`: a network's values at the rows of a table."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from netwright.cli.options import decimal_option, json_option, read_bytes, sheet_option
from netwright.cli.printing import band_words
from netwright.errors import InputError

if TYPE_CHECKING:
    from netwright.arrays import Bools, Floats
    from netwright.network.certificate import Certificate
    from netwright.network.network import Network


@click.command("eval")
@click.argument("network_file", metavar="NETWORK.onnx")
@click.argument("points_file", metavar="POINTS.csv")
@click.option("-o", "--output", metavar="FILE", help="Write the CSV here instead of printing it.")
@json_option
@decimal_option
@sheet_option
def command(
    network_file: str,
    points_file: str,
    output: str | None,
    as_json: bool,
    decimal: str | None,
    sheet: str | None,
) -> None:
    """Evaluate a network at the rows of a table.

    Columns are matched to the network's inputs by name, else by position. Give - as POINTS.csv
    to read standard input. The result is CSV, with a column for each output.
    """
    from netwright.formats.atomic import write_atomically
    from netwright.formats.files import load
    from netwright.formats.tables.reader import csv_chunks, read_table

    output = None if output == "-" else output
    network = load(network_file)
    data = read_bytes(points_file)
    source = "standard input" if points_file == "-" else points_file
    points = read_table(data, network.inputs, source=source, decimal=decimal, sheet=sheet)
    outside = _warn_outside(network, points)
    if not as_json and (claim := network.certificate) and (band := band_words(claim)):
        scope = "inside its domain" if claim.where else "inside its box"
        click.echo(f"note: {scope}, the file claims {band} ({claim.evidence})", err=True)
    values = network(points)

    if output is not None:
        write_atomically(output, csv_chunks(network.outputs, values))
    if as_json:
        click.echo(_as_json(network, values, outside, output))
    elif output is None:
        _print(csv_chunks(network.outputs, values))


def _print(chunks: Iterable[bytes]) -> None:
    try:
        for chunk in chunks:
            click.echo(chunk, nl=False)
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


def _warn_outside(network: "Network", points: "Floats") -> int | None:
    import numpy as np

    if (claim := network.certificate) is None:
        return None
    lows, highs = np.reshape(list(claim.domain.values()), (-1, 2)).T
    outside = ~((lows <= points) & (points <= highs))
    failing = _failing(claim, np.clip(np.nan_to_num(points), lows, highs))
    rows = np.flatnonzero(np.column_stack([outside, *failing]).any(axis=1))
    if len(rows):
        row, k = rows[0], outside[rows[0]].argmax()
        cause = f"{network.inputs[k]} = {points[row, k]} is not in [{lows[k]}, {highs[k]}]"
        if not outside[row, k]:
            text = claim.where[np.argmax([fails[row] for fails in failing])]
            cause = f"{text!r:.100} does not hold"
        click.echo(
            f"warning: {len(rows)} of {len(points)} points lie outside the certificate's "
            f"{'domain' if claim.where else 'box'}, where its error bound does not hold; the first "
            f"is point {row + 1}: {cause}",
            err=True,
        )
    return len(rows)


def _failing(claim: "Certificate", points: "Floats") -> list["Bools"]:
    """For each condition, the points of the box at which it fails by more than rounding."""
    if not claim.where:
        return []
    from netwright.formula.box import region_of
    from netwright.rigor.interval import Interval

    return [region_of(claim.domain, [text]).excludes(Interval(points.T)) for text in claim.where]


def _as_json(network: "Network", values: "Floats", outside: int | None, file: str | None) -> str:
    import numpy as np

    from netwright.formats.onnx.metadata import further_claims

    certificate = network.certificate
    record: dict[str, object] = {
        "inputs": network.inputs,
        "outputs": network.outputs,
        "points": len(values),
        "points_outside": outside,
        "error_bound": certificate and certificate.error_bound,
        "evidence": certificate and certificate.evidence,
    }
    if certificate:
        record |= further_claims(certificate)
        caveats = {"assumptions": certificate.assumptions, "clamped": certificate.clamped}
        record |= {key: texts for key, texts in caveats.items() if texts}
    if file is None:
        cells = values.astype(object)
        cells[~np.isfinite(values)] = None  # JSON has no NaN
        record["values"] = cells.tolist()
    else:
        record["file"] = file
    return json.dumps(record)
