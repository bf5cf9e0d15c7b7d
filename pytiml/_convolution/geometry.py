"""The sizes of a convolution. A transposed convolution is the same geometry, run the other way."""

from pytiml._base.records import record
from pytiml._base.shape import Shape
from pytiml._ir.axis_taps import Window

MOST_CELLS = {"kernel": 1 << 20, "stride": 1 << 16}  # a build does some work for each


@record(frozen=True)
class Geometry:
    rows: Window
    cols: Window
    inputs: int  # channels
    outputs: int
    groups: int
    axes: int

    def __post_init__(self) -> None:
        for name, cells in (("kernel", self.taps), ("stride", self.rows.stride * self.cols.stride)):
            if cells > MOST_CELLS[name]:
                raise ValueError(f"a {name} may have {MOST_CELLS[name]:,} cells at most, got {cells:,}")

    @classmethod
    def pointwise(cls, x: Shape, outputs: int, groups: int = 1) -> "Geometry":
        return cls(Window(x.rows, x.rows), Window(x.cols, x.cols), x.channels, outputs, groups, x.axes)

    @property
    def input(self) -> Shape:
        return Shape(self.inputs, self.rows.size, self.cols.size, self.axes)

    @property
    def output(self) -> Shape:
        return Shape(self.outputs, self.rows.count, self.cols.count, self.axes)

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.cols.kernel

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.inputs == self.outputs

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel of the output comes from the same one of the input."""
        windows = self.rows, self.cols
        return all((each.kernel, each.stride, each.before, each.count) == (1, 1, 0, each.size) for each in windows)

    @property
    def packed_groups(self) -> int:
        """Depthwise filters lie side by side in the lanes of a vector, as if they were one group."""
        return 1 if self.depthwise else self.groups

    def run_taps(self, adjoint: bool) -> int:
        """How many taps read neighbouring pixels, which int8 takes as one run: a row of the kernel, or one."""
        return 1 if adjoint or self.cols.dilation > 1 else self.cols.kernel

    @property
    def unfolded(self) -> "Geometry":
        """The 1×1 convolution of the im2col matrix. Its weights are those of the whole, in the same order."""
        return Geometry.pointwise(self.output._replace(channels=self.inputs * self.taps), self.outputs, self.groups)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs // self.groups, *self.input.visible(self.rows.kernel, self.cols.kernel))

    @property
    def multiplications(self) -> int:
        """Per image."""
        return self.output.size * self.inputs // self.groups * self.taps
