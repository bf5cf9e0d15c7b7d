import numpy as np
import pytest
import reference
from numerics import Random, draws, refusal
from numpy.testing import assert_array_equal
from reference.pool import gather

import pytiml as tm
from pytiml.ops import max_pool2d, max_unpool2d, max_unpool2d_grad

each_index_type = pytest.mark.parametrize("index_type", [np.int32, np.int64])


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "transposed": np.asfortranarray,
    "sliced": lambda array: np.repeat(array, 3, axis=-1)[..., ::3],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "read-only": read_only,
    "unaligned": unaligned,
}


def test_random_pools_agree_with_the_reference(dtype):
    for rng, _ in draws(10, dtype, "pool"):
        x = rng.values(rng.between(1, 3), *rng.shape(2, least=7, most=12)).astype(dtype)
        settings = (
            rng.sizes(2, 2, 4),
            rng.pick(None, 1, (3, 2)),
            rng.pick(0, 1),
            rng.pick(1, 2),
            rng.pick(True, False),
        )
        y, indices = max_pool2d(x, *settings)
        assert_array_equal(indices, reference.max_pool_indices(tm.MaxPool(*settings), x), strict=True)
        assert_array_equal(y, gather(x, indices), strict=True)


@each_index_type
def test_random_indices_with_duplicates_agree_with_the_reference(index_type, dtype):
    shapes = [rng.sizes(6, 1, 7) for rng, _ in draws(20, dtype, "unpool")]
    for *shape, rows, cols in [*shapes, (3, 37, 15, 14, 31, 29)]:  # the last is large enough for threads
        rng = Random(shape)
        x, dy = rng.values(*shape).astype(dtype), rng.values(*shape[:2], rows, cols).astype(dtype)
        indices = rng.integers(rows * cols, size=shape, dtype=index_type)
        expected = reference.scatter(x, indices, (rows, cols)).astype(dtype)
        assert_array_equal(max_unpool2d(x, indices, (rows, cols)), expected, strict=True)
        assert_array_equal(max_unpool2d_grad(dy, indices), gather(dy, indices), strict=True)


@each_index_type
def test_of_duplicates_the_last_wins_and_all_get_the_gradient(index_type, dtype):
    x, indices = np.array([[[[1, 2], [3, 4]]]], dtype), np.array([[[[1, 6], [1, 5]]]], index_type)
    assert max_unpool2d(x, indices, (4, 4)).ravel().tolist() == [0, 3, 0, 0, 0, 4, 2] + [0] * 9
    assert max_unpool2d_grad(np.arange(16, dtype=dtype).reshape(1, 1, 4, 4), indices).tolist() == [[[[1, 6], [1, 5]]]]


def test_pooling_and_unpooling_135_rows_gives_135_rows():
    x = Random("rows").values(2, 3, 135, 5)
    y, indices = max_pool2d(x, 2)
    restored = max_unpool2d(y, indices, x.shape[2:])
    assert np.count_nonzero(restored) == y.size
    assert_array_equal(restored, np.where(restored == 0, 0, x), strict=True)


def test_a_nan_wins_at_its_own_index_and_returns_there(dtype):
    y, indices = max_pool2d(np.array([[[[1, 2], [np.nan, 4]]]], dtype), 2)
    assert_array_equal(max_unpool2d(y, indices, 2), [[[[0, 0], [np.nan, 0]]]])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("value_type", "index_type"), [(np.float32, np.int64), (np.float64, np.int32)])
def test_any_layout_gives_what_its_contiguous_copy_does(layout, value_type, index_type):
    x = Random("layout").normal(size=(2, 3, 5, 6)).astype(value_type)
    y, indices = max_pool2d(x, 2)
    odd_indices = layout(indices.astype(index_type))
    np.testing.assert_equal(max_pool2d(layout(x), 2), (y, indices))
    assert_array_equal(max_unpool2d(layout(y), odd_indices, (5, 6)), max_unpool2d(y, indices, (5, 6)), strict=True)
    assert_array_equal(max_unpool2d_grad(layout(x), odd_indices), y, strict=True)


def test_an_empty_batch_gives_empty_results():
    y, indices = max_pool2d(np.zeros((0, 3, 4, 4)), 2)
    assert y.shape == indices.shape == max_unpool2d_grad(np.zeros((0, 3, 4, 4)), indices).shape == (0, 3, 2, 2)
    assert max_unpool2d(y, indices, 4).shape == (0, 3, 4, 4)


@pytest.mark.parametrize(
    "index",
    [
        np.int32(-1),
        np.int32(16),
        np.int64(-1),
        np.int64(16),
        np.int64(2**32 + 3),
        np.int64(-(2**63)),
        np.uint64(2**64 - 1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("planes", [1, 5000])
def test_an_index_outside_the_plane_is_named_and_nothing_is_written(index, planes, dtype):
    x, dy = np.ones((1, planes, 2, 2), dtype), np.ones((1, planes, 4, 4), dtype)
    indices = np.zeros(x.shape, index.dtype)
    indices.flat[-1] = index
    with refusal(index):
        max_unpool2d(x, indices, (4, 4))
    with refusal(index):
        max_unpool2d_grad(dy, indices)
    assert x.all()
    assert dy.all()


X, INDICES = np.zeros((1, 2, 3, 3)), np.zeros((1, 2, 3, 3), int)


@pytest.mark.parametrize(
    ("function", "arguments", "named", "error"),
    [
        (max_pool2d, (X[0], 2), ["x", (2, 3, 3)], ValueError),
        (max_pool2d, (X, 0), ["kernel_size"], ValueError),
        (max_pool2d, (X, 5), [3, 5], ValueError),
        (max_pool2d, (X.astype(complex), 2), ["x"], TypeError),
        (max_unpool2d, (X, X, 6), ["indices", "float64"], TypeError),
        (max_unpool2d, (X, INDICES[..., :2], 6), [(1, 2, 3, 2), (1, 2, 3, 3)], ValueError),
        (max_unpool2d, (X, INDICES, (6, 0)), ["output_size"], ValueError),
        (max_unpool2d, (X, INDICES, (1, 5, 6, 6)), ["output_size"], ValueError),
        (max_unpool2d_grad, (X, INDICES[:, :1]), [(1, 1, 3, 3), (1, 2, 3, 3)], ValueError),
    ],
)
def test_a_bad_argument_is_named(function, arguments, named, error):
    with refusal(*named, error=error):
        function(*arguments)
