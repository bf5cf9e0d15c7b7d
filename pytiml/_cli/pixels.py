"""The flags that say how a data set's pixels and masks are to be read."""

import argparse
from dataclasses import replace

from pytiml._model.preprocess import Preprocess

from .shared import count, given
from .sources import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--bits", type=count, metavar="N", help="that the camera fills in 16-bit pictures (default: MODEL's or DATA's)")
    add(
        "--mask-values",
        type=lambda text: text.replace(",", " ").split() if "#" in text else text,
        metavar="MEANING",
        help="numbers, indices, binary, or each class's colour, such as '#000000,#ff0000'",
    )


def preprocess_of(source: Source, args: argparse.Namespace) -> Preprocess | None:
    """The model's, with the flags on top."""
    own: Preprocess | None = source.options.get("preprocess")
    flags = given(bits=args.bits, masks=args.mask_values)
    return replace(own or Preprocess(), **flags) if flags else own
