"""The translator of each operator that can take a map."""

from pytiml._onnx.importer.call import Translator
from pytiml._onnx.importer.patterns import unpooling
from pytiml._onnx.importer.patterns.interpolation import gather_cells

from . import (
    activations,
    arithmetic,
    assigning,
    attention,
    broadcasting,
    normalizing,
    products,
    reductions,
    reshaping,
    resizing,
    slicing,
    windows,
)

OPERATORS: dict[str, Translator] = {
    **(activations.OPERATORS | arithmetic.OPERATORS | attention.OPERATORS | broadcasting.OPERATORS),
    **(normalizing.OPERATORS | products.OPERATORS | reductions.OPERATORS | reshaping.OPERATORS),
    **(assigning.OPERATORS | resizing.OPERATORS | slicing.OPERATORS | unpooling.OPERATORS | windows.OPERATORS),
    "GatherND": gather_cells,
}
