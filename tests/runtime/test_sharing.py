"""Parameters that several layers use: their levels, derived tables, replacement and files."""

import numpy as np
import pytest
from samples import CLASSES, assert_close, assert_same, batch, everything, trained, trainer

import pytiml as tm
from pytiml import Level

SHAPE = (16, 8, 8)


def tied():
    conv = {"padding": 1, "algorithm": "winograd"}
    return [
        *(tm.Conv(16, 3, **conv, name="owner"), tm.Tanh(), tm.MaxPool(2)),
        *(tm.Conv(16, 3, **conv, name="sharer", shares=["owner.weight"]), tm.GlobalAvgPool()),
        tm.Linear(CLASSES, name="head"),
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"levels": {"owner": Level.INFER}}, Level.INFER),
        ({"levels": {"*": Level.INFER, "owner": Level.TRAIN_INSPECT}}, Level.TRAIN),
        ({"level": Level.INFER_INSPECT, "levels": {"owner": Level.TRAIN}}, Level.TRAIN_INSPECT),
        ({"levels": {"sharer": Level.TRAIN_INSPECT}}, Level.TRAIN_INSPECT),
    ],
)
def test_a_sharer_trains_if_its_owner_does(options, expected):
    net = trainer(tied, SHAPE, **options)
    assert net["sharer"].level is expected
    assert ("sharer.bias" in net.get_params(trainable_only=True)) == expected.trains


@pytest.mark.parametrize("levels", [{"sharer": Level.INFER}, {"sh*": Level.INFER, "owner": Level.TRAIN}])
def test_a_level_against_the_owners_is_refused(levels):
    with pytest.raises(ValueError, match="owner trains and sharer does not, but sharer shares the parameters of owner"):
        trainer(tied, SHAPE, levels=levels)


def test_a_sharers_tables_follow_the_owner():
    net, (x, _) = tm.CNN(tied(), SHAPE, threads=1), batch(1, shape=SHAPE)
    assert "sharer" in {op.layer for op in net._engine.programs["refresh"].ops}
    net.predict(x)
    net.set_params({"owner.weight": -net["owner"].params["weight"]}, strict=False)
    assert_same(net.predict(x), net.copy(share_params=False).predict(x))


def test_it_is_shown_by_both_and_counted_and_saved_once(tmp_path):
    net = trained(tied, shape=SHAPE)
    assert_same(net["sharer"].params["weight"], net["owner"].params["weight"])
    assert list(net["sharer"].state) == ["bias_grad_accum", "bias_inc"]
    rows = {line.split()[0]: line for line in net.summary().splitlines()[::-1] if line.split()}
    assert rows["sharer"].endswith("shares with owner")
    assert f" {16 * 16 * 9 + 2 * 16 + 17 * CLASSES:,} " in rows["total"]
    net.save(tmp_path / "net", state=True)
    resumed = tm.load(tmp_path / "net", threads=1)
    for each in (net, resumed):
        each.train_step(*batch(shape=SHAPE))
    assert_same(everything(resumed), everything(net))


def test_replacing_the_owner_keeps_the_tie_and_replacing_the_sharer_ends_it():
    net, fresh = trained(tied, shape=SHAPE), tm.Conv(16, 3, padding=1)
    new_owner, new_sharer = (net.copy(share_params=False, replace={name: fresh}) for name in ("owner", "sharer"))
    assert_same(new_owner["sharer"].params["weight"], new_owner["owner"].params["weight"])
    assert not np.array_equal(new_owner["owner"].params["weight"], net["owner"].params["weight"])
    assert_close(new_owner["sharer"].params["bias"], net["sharer"].params["bias"], 0)
    assert "sharer.weight" in new_sharer.get_params()
    with pytest.raises(ValueError, match=r"sharer: shares: owner\.weight has the shape \(16, 16, 1, 1\)"):
        net.copy(share_params=False, replace={"owner": tm.Conv(16, 1)})
