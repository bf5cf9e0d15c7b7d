"""The gauges are synthetic: their brightness and their redness are what is to be learned, in very different units."""

from pathlib import Path

import numpy as np
import pytest
from picture_files import save

import pytiml as tm

SHARES = np.random.default_rng(0).random((40, 2))
FRAMES = np.tile(
    (np.outer(SHARES[:, 0], (150, 150, 150)) + np.outer(SHARES[:, 1], (90, 0, 0))).astype("u1")[:, None, None],
    (1, 24, 24, 1),
)
VALUES = SHARES * (4000, 0.02) + (20_000, -1)
FLAGS = "-o net --epochs 40 --batch-size 8 --lr 0.01"
pytestmark = pytest.mark.usefixtures("base")


def write_gauges():
    rows = ["file;Druck;remark;Rost"]
    for number, (frame, (pressure, rust)) in enumerate(zip(FRAMES, VALUES, strict=True)):
        save(Path(f"gauges/{number}.png"), frame)
        rows.append(f"{number}.png;{pressure:.1f};fine;{rust:.6f}".replace(".", ",").replace(",png", ".png"))
    Path("gauges/values.csv").write_text("\n".join(rows))


def test_a_table_of_values_from_training_to_int8(pytiml, as_json, whole_path):
    write_gauges()
    assert "--task regress" in pytiml("train base gauges -o net --label-column Rost").err
    assert "a head for 2 values" in pytiml(f"train base gauges --task regress {FLAGS}").out
    figures, in_int8 = whole_path("gauges", "gauges/0.png")
    assert figures["held_out"]["r2"] > 0.95 < in_int8["r2"] and "predicted Rost" in Path("results.csv").read_text()
    (result,) = as_json("predict net gauges/3.png")
    assert result["names"] == ["Druck", "Rost"] and (np.abs(result["values"] - VALUES[3]) < (400, 0.002)).all()
    assert as_json("eval net gauges --label-column Rost,Druck")["r2"] == figures["r2"]


@pytest.mark.parametrize(("y", "flag"), [(VALUES[:, 0], ""), (VALUES[:, 0].astype(int), "--task regress")])
def test_an_archive_of_values(pytiml, as_json, y, flag):
    np.savez("gauges.npz", x=FRAMES[:, :20, :20], y=y)
    assert pytiml(f"train base gauges.npz {flag} {FLAGS}").status == 0
    assert as_json("eval net gauges.npz")["r2"] > 0.95


def test_signals_with_a_value_in_each_row(pytiml, as_json):
    table = np.column_stack([100 + 50 * SHARES[:, 0], np.outer(SHARES[:, 0], np.hanning(12))])
    np.savetxt("spectra.csv", table, delimiter=",", header="fat," + ",".join(map(str, range(900, 912))), comments="")
    assert pytiml("train fcn spectra.csv -o net --task regress --label-column fat --epochs 30").status == 0
    assert as_json("eval net spectra.csv")["r2"] > 0.9
    assert [each["values"][0] for each in as_json("predict net spectra.csv")] == pytest.approx(table[:, 0], abs=12)


def test_what_is_no_value_is_refused(pytiml):
    write_gauges()
    table = Path("gauges/values.csv")
    table.write_text(table.read_text().replace(f"{VALUES[2, 0]:.1f}".replace(".", ","), "n/a"))
    assert "values.csv, line 4: expected a number, found 'n/a'" in pytiml("train base gauges -o net --task regress").err
    with pytest.raises(ValueError, match="example 1 has a value that is not finite"):
        tm.train("base", tm.datasets.Arrays(FRAMES[:2], [0.5, np.inf]), task="regress", log=None)
