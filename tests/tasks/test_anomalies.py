"""The parts are synthetic: grey noise, with a coloured spot for a defect."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from picture_files import save
from sklearn.metrics import roc_auc_score

import pytiml as tm
from pytiml._jobs.tasks.coreset import Coreset, farthest_first

TRAIN = "train base parts -o net --size 32x48"


@pytest.fixture(autouse=True)
def parts(base):
    rng = np.random.default_rng(0)
    for folder, count in {"train/good": 25, "test/good": 8, "test/spot": 6, "test/faint": 6}.items():
        for number in range(count):
            frame, mask = rng.integers(100, 130, (32, 48, 3), dtype="u1"), np.zeros((32, 48), bool)
            if "good" not in folder:
                mask[4 + 3 * number :][:8, 6 * number :][:, :8] = True
                frame[mask, 0] = 255 if "spot" in folder else 124
                save(Path("parts/ground_truth", folder[5:], f"{number}_mask.png"), mask)
            save(Path("parts", folder, f"{number}.png"), frame)


def test_mvtecs_layout_from_training_to_int8(pytiml, whole_path):
    assert "held out score" in pytiml(TRAIN).out
    figures, in_int8 = whole_path("parts", "parts/test/spot/0.png")
    for each in (figures, in_int8):
        assert (each["flagged"]["good"], each["flagged"]["spot"]) == (0, 1)
    net, paths = tm.load("net"), sorted(Path("parts/test").glob("*/*"))
    results = tm.predict(net, paths, maps=True)
    data = tm.datasets.load("parts", "test").prepared_for(net)
    masks = dict(zip(data.paths, data[:][1], strict=True))
    auroc = roc_auc_score([path.parent.name != "good" for path in paths], [each["score"] for each in results])
    pixel_auroc = roc_auc_score(np.ravel([masks[path] for path in paths]), np.ravel([each["heat"] for each in results]))
    assert (figures["auroc"], figures["pixel_auroc"]) == pytest.approx((auroc, pixel_auroc), abs=1e-4)
    assert 0.7 < pixel_auroc < 1 and "data:image/jpeg" in Path("report.html").read_text()


def test_predict_gives_a_score_a_verdict_and_a_heat_map(pytiml, as_json):
    pytiml(TRAIN)
    bad, good = as_json("predict net parts/test/spot/2.png parts/test/good/0.png --heatmaps heat")
    assert (bad["verdict"], good["verdict"], bad["anomalous"]) == ("anomalous", "good", True)
    assert good["score"] < good["threshold"] < bad["score"] and Path(bad["heatmap"]).exists()
    heat = tm.predict(tm.load("net"), Path("parts/test/spot/2.png").read_bytes(), maps=True)[0]["heat"]
    assert heat[10:18, 12:20].max() == heat.max()
    assert "anomalous  score" in pytiml("predict net parts/test/good/0.png --threshold 0").out


def test_a_flat_folder_needs_its_task_and_is_known_again(pytiml, as_json):
    assert "--task anomaly" in pytiml("train base parts/train/good -o net").err
    assert "--epochs has no effect" in pytiml("train base parts/train/good -o net --task anomaly --epochs 2").out
    figures = as_json("eval net parts/train/good")
    assert "trained on" in figures["warnings"][0] and "auroc" not in figures and figures["accuracy"] == 1
    assert tm.load("net").input_shape == (3, 64, 96)


def test_defects_among_the_classes_are_never_learned(pytiml, as_json):
    shutil.copytree("parts/train/good", "sorted/OK")
    shutil.copytree("parts/test/spot", "sorted/Dent")
    assert "flags 6 of the 6" in pytiml("train base sorted -o net --task anomaly --size 32").out
    assert as_json("eval net sorted")["flagged"] == {"OK": 0, "Dent": 1}
    Path("sorted/OK").rename("sorted/Monday")
    assert "named for the good parts" in pytiml("train base sorted -o net --task anomaly").err


def test_the_coreset_shrinks_to_the_budget_and_a_model_can_learn_anew(pytiml):
    whole = tm.train("base", "parts", "net", size=64, coreset=1, threads=1, log=None)
    budget = whole.plan.total_bytes - 300_000
    net = tm.train("base", "parts", size=64, coreset=1, threads=1, memory_budget=budget, log=None)
    assert (
        net.plan.total_bytes <= budget
        and 1000 < len(net["distances"].params["points"]) < 25 * 256 == whole.layers[-4].count
    )
    assert tm.train("net", "parts", coreset=100, log=None).layers[-4].count == 100
    with pytest.raises(tm.BudgetError):
        tm.train("base", "parts", memory_budget=1000, log=None)


@pytest.mark.parametrize("model", ["autoencoder", "own.toml"])
def test_an_autoencoder_learns_from_a_folder(pytiml, as_json, model):
    layers = '{type="Normalize",mean=128,std=64},{type="Conv",channels=2,kernel_size=2,stride=2},'
    layers += '{type="ConvTranspose",channels=3,kernel_size=2,stride=2},{type="Sigmoid"}'
    Path("own.toml").write_text(f'input_shape=[3,32,48]\nlayers=[{layers}]\n[training]\nloss={{type="MSE"}}')
    assert pytiml(f"train {model} parts/train/good -o net --epochs 8 --lr 0.02 --size 32x48").status == 0
    assert as_json("eval net parts")["flagged"]["spot"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train lenet parts -o net", "pretrained backbone"),
        ("train base parts -o net --loss mse", "takes no loss"),
        ("train base parts -o net --validation 0", "threshold comes from"),
        ("train base parts/test -o net --coreset 5", "--coreset is for anomalies"),
        ("eval base parts --task anomaly", "not for the task anomaly"),
    ],
)
def test_refusals(pytiml, line, message):
    assert message in pytiml(line).err and not Path("net").exists()


def test_the_coreset_is_that_of_the_plain_greedy_choice():
    points = np.random.default_rng(0).normal(size=(900, 5)).astype("f4")
    chosen, nearest = [0], np.full(900, np.inf)
    while len(chosen) < 400:
        nearest = np.minimum(nearest, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(nearest.argmax())
    found, radius = farthest_first(points, 400)
    assert found.tolist() == chosen and radius == pytest.approx(nearest.max(), rel=1e-4)
    assert len(set(farthest_first(np.zeros((600, 2), "f4"), 300)[0])) == 300

    coreset, kept = Coreset(50, 5, 30), np.zeros((1, 5))
    for part in np.split(points, 30):
        if coreset.add(part, np.linalg.norm(part[:, None] - kept, axis=2).min(axis=1)):
            kept = coreset.thinned().copy()
    reach = np.linalg.norm(points[:, None] - coreset.thinned(), axis=2).min(axis=1).max()
    assert reach < 1.5 * farthest_first(points, 50)[1]
