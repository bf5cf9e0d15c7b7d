"""The flags that say how a data set's pixels and masks are to be read."""

import argparse

from pytiml._jobs import settings
from pytiml._jobs.sources import Source
from pytiml._model.preprocess import Preprocess

from .shared import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--fit",
        choices=settings.FITS,
        help="how a picture gets the model's proportions (default: MODEL's, or for a new job, one that sees all)",
    )
    add("--bits", type=count, metavar="N", help="that the camera fills in 16-bit pictures (default: MODEL's or DATA's)")
    add(
        "--mask-values",
        type=lambda text: text.replace(",", " ").split() if "#" in text else text,
        metavar="MEANING",
        help="numbers, indices, binary, or each class's colour, such as '#000000,#ff0000'",
    )


def preprocess_of(source: Source, args: argparse.Namespace) -> Preprocess | None:
    return settings.preprocess_of(source, args.fit, args.bits, args.mask_values)
