import numpy as np
import pytest
from numerics import Random, assert_close

import pytiml as tm


def searching(points, shape, **options):
    net = tm.CNN([tm.NearestDistance(len(points), name="search")], shape, **options)
    net.set_params({"search.points": points})
    return net


@pytest.mark.parametrize(("count", "shape"), [(1, (1,)), (17, (5, 7)), (65, (33, 15, 14)), (2100, (3, 4, 3))])
def test_each_pixel_gets_its_distance_to_the_nearest_point(dtype, count, shape):
    rng = Random(count)
    points, x = rng.values(count, shape[0], mean=2), rng.values(3, *shape)  # so that a lane of zeros would win
    squares = ((np.moveaxis(x, 1, -1)[..., None, :] - points) ** 2).sum(axis=-1).min(axis=-1)[:, None]
    found = searching(points, shape, max_batch=2, dtype=dtype, threads=1).predict(x)
    assert_close(found.astype(float) ** 2, squares, dtype, shape[0], scale=(points**2).sum(axis=1).max())
    np.testing.assert_array_equal(searching(points, shape, dtype=dtype, threads=3).predict(x), found)


def test_maps_in_bfloat16_a_stored_point_and_a_nan():
    x = Random().values(1, 8, 3, 3)
    points = x[0].reshape(8, 9).T.copy()
    x[0, 0, 0, 0], x[0, 1, 1, 1] = np.nan, x[0, 1, 1, 1] + 0.5
    net = tm.CNN([tm.LeakyReLU(1.0001), tm.NearestDistance(9, name="search")], (8, 3, 3), precision="bfloat16")
    net.set_params({"search.points": points})
    np.testing.assert_allclose(net.predict(x).ravel(), [np.nan, 0, 0, 0, 0.5, 0, 0, 0, 0], atol=0.03)


def test_its_plan_holds_no_matrix_of_distances():
    plan = tm.plan([tm.NearestDistance(10_000)], (16, 64, 64), threads=1)
    assert plan.total_bytes - plan.param_bytes < 10_000 * 64 * 64 * 4 // 100


def test_training_through_it_is_refused():
    with pytest.raises(ValueError, match="passes no gradient"):
        tm.CNN([tm.Conv(2, 1), tm.NearestDistance(3)], (1, 2, 2), max_batch=1, optimizer=tm.SGD(1), loss=tm.MSE())
