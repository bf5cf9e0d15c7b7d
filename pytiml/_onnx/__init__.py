"""ONNX files in and out, through the `importer` and the `exporter`.

onnx is an extra, so it and the rest of this package load on first use.
"""

import os
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.errors import import_extra


def from_onnx(path: str | os.PathLike[str], **options: Any) -> CNN:
    """Imports an ONNX file as a network. It takes the options of `CNN`, `input_shape=` and `replace=`.

    `outputs=` may name tensors of the file, and only what those need is imported. One ValueError names each
    operator that has no exact counterpart. docs/reference/onnx.md lists the operators.
    """
    import_extra("onnx", "onnx")
    from .importer.importing import import_network

    return import_network(path, options)


def to_onnx(net: CNN, path: str | os.PathLike[str]) -> None:
    """Writes what `net.predict` computes as one ONNX file with a symbolic batch, atomically."""
    import_extra("onnx", "onnx")
    from .exporter.exporting import export_network

    export_network(net, path)
