"""What an ONNX graph cannot say about a network: its names and its certificate, as JSON."""

import base64
import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.network.certificate import Certificate, Evidence
from netwright.network.layer import digest_of
from netwright.network.network import Network

KEY = "netwright"
VERSION = 2

_BOUND_DTYPE = np.dtype("<f8")


def describe(network: Network) -> str:
    """Give the text stored under `KEY`. Every float in it reads back exactly."""
    record = {
        "version": VERSION,
        "inputs": network.inputs,
        "outputs": network.outputs,
        "certificate": network.certificate and _certificate_record(network.certificate),
    }
    return json.dumps(record, separators=(",", ":"), allow_nan=False)


def parse(text: str | bytes) -> dict[str, Any]:
    """Read the text stored under `KEY`, and refuse a file that it shows to hold no network."""
    with _refusing_damage():
        record: dict[str, Any] = json.loads(text)
        version = record["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"the version is {version!r:.40}")
    if version > VERSION:
        raise InputError(
            f"it has format version {version}, and this netwright reads up to version {VERSION}; "
            "upgrade netwright"
        )
    if "fitted" in record:
        raise InputError(
            "it is a fitted reduced model, which interpolates and is no chain of layers; run it in "
            "onnxruntime, or give its .nwr file to netwright rom predict or netwright report"
        )
    return record


def restore(network: Network, record: dict[str, Any], *, is_chain: bool) -> Network:
    """Give `network` the names in a parsed `record`, and its certificate if that is about it.

    `is_chain` says that the graph is exactly the one that `save` writes for these layers.
    """
    with _refusing_damage():
        claim, names = record["certificate"], {key: record[key] for key in ("inputs", "outputs")}
        is_resized = [*map(len, names.values())] != [len(network.inputs), len(network.outputs)]
        is_bound = claim is not None and record["version"] > 1
        if is_bound:
            is_edited = not is_chain or claim["layers_sha256"] != digest_of(network.layers)
        else:
            is_edited = not is_chain and is_resized
        if is_edited and claim is not None:
            logging.getLogger("netwright").warning(
                "the file's certificate is ignored: its graph or weights were changed afterwards"
            )
            claim = None
        if is_edited and is_resized:
            return network
        certificate = None if claim is None else _certificate(claim, network)
        if certificate and not (is_bound and claim["claim_sha256"] == _claim_digest(claim)):
            certificate = replace(certificate, evidence=Evidence.UNCHECKED)
        return replace(network, certificate=certificate, **names)


def _claim_digest(claim: dict[str, Any]) -> str:
    rest = {key: value for key, value in claim.items() if key != "claim_sha256"}
    text = json.dumps(rest, separators=(",", ":"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"its netwright metadata is damaged ({cause}); compile or copy the file again"
        ) from None


def further_claims(certificate: Certificate) -> dict[str, Any]:
    """What a claim may have besides its box and error bounds, as keys that are otherwise absent."""
    claims: dict[str, Any] = {"side": certificate.side} if certificate.side else {}
    if certificate.rtol is not None:
        claims |= {"rtol": certificate.rtol, "atol": certificate.atol}
    if certificate.where:
        claims["where"] = certificate.where
    if certificate.singularities:
        claims["singularities"] = certificate.singularities
    return claims


def _certificate_record(certificate: Certificate) -> dict[str, Any]:
    bounds = certificate.unit_bounds
    claim = {
        "formulas": certificate.formulas,
        "domain": [[name, *ends] for name, ends in certificate.domain.items()],
        "error_bounds": certificate.error_bounds,
        "evidence": certificate.evidence,
        "clamped": certificate.clamped,
        "assumptions": certificate.assumptions,
        "method": certificate.method,
        **further_claims(certificate),
        "unit_bounds": None if bounds is None else [_packed(layer) for layer in bounds],
        "layers_sha256": certificate.digest,
        "proof": certificate.proof and json.loads(certificate.proof),
    }
    return claim | {"claim_sha256": _claim_digest(claim)}


def _certificate(record: dict[str, Any], network: Network) -> Certificate:
    packed, proof = record["unit_bounds"], record.get("proof")
    bounds = None if packed is None else tuple(map(_unpacked, packed))
    hidden = [len(layer.bias) for layer in network.layers[:-1]]
    if bounds is not None and list(map(len, bounds)) != hidden:
        bounds = None  # the graph was edited; the rest of the claim can still be checked
    return Certificate(
        formulas=record["formulas"],
        domain={name: (low, high) for name, low, high in record["domain"]},
        error_bounds=record["error_bounds"],
        evidence=record["evidence"],
        where=record.get("where", ()),
        clamped=record["clamped"],
        singularities=record.get("singularities", ()),
        assumptions=record.get("assumptions", ()),
        method=record.get("method", ""),
        side=record.get("side"),
        rtol=record.get("rtol"),
        atol=record["atol"] if "rtol" in record else 0.0,
        unit_bounds=bounds,
        proof=None if proof is None else json.dumps(proof, separators=(",", ":")),
    )


def _packed(bounds: Floats) -> str:
    # Not compressed: compressors differ between machines, and the file's bytes must not.
    return base64.b64encode(bounds.astype(_BOUND_DTYPE, copy=False).tobytes()).decode("ascii")


def _unpacked(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text, validate=True), _BOUND_DTYPE).reshape(-1, 2)
