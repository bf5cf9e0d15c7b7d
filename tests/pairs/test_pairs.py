"""Every pair of features works, or is refused at once with its reason.

A cell says "works", or names the words of a refusal. A cell in brackets names a note that the feature has no effect.
tests/support/pairs has what each feature does to a job, and what it checks of the result.
"""

import itertools
import re

import numpy as np
import pytest
from pairs.features import FEATURES, assert_near, trained
from pairs.jobs import TASKS, Plain, Signals
from samples import assert_close, differing

import pytiml as tm

FEATURE_WITH_FEATURE = """
            inputs  int8    bfloat16  sizes   slices  copies  mpi     resume  budget  onnx
int8        works
bfloat16    works   FLOAT
sizes       works   works   works
slices      works   works   works     works
copies      works   works   works     works   works
mpi         works   works   works     works   works   works
resume      works   works   works     works   works   works   works
budget      works   works   works     works   works   works   works   works
onnx        works   works   works     works   works   works   works   works   works
c           works   works   works     works   works   works   works   works   works   works
"""
TASK_WITH_FEATURE = """
             inputs  int8    bfloat16  sizes   slices  copies  mpi     resume  budget  onnx    c
classify     FIT     works   works     works   works   works   works   works   works   works   works
segment      FIT     works   works     works   works   works   works   works   works   works   works
detect       FIT     works   works     works   works   works   works   works   works   works   works
anomaly      FIT     works   works     works   (IDLE)  (IDLE)  works   (IDLE)  works   works   works
autoencoder  FIT     works   works     works   works   works   works   works   works   works   works
regress      FIT     works   works     works   works   works   works   works   works   works   works
signals      FIT     works   works     works   works   works   works   works   works   works   works
"""
# The model of a row is what the task of a column starts from. For signals, the data is signals too.
MODEL_FOR_TASK = """
             classify  segment   detect    anomaly   regress
classify     works     works     works     works     works
segment      MASKS     works     BACKBONE  BACKBONE  ONE
detect       TASK      TASK      works     TASK      TASK
anomaly      TASK      TASK      TASK      works     TASK
autoencoder  TASK      TASK      TASK      works     TASK
regress      TASK      TASK      TASK      TASK      works
signals      works     PIXELS    PICTURES  PICTURES  works
"""
WORDS = {
    "FLOAT": "is in int8, which goes with float32; for bfloat16, use the float model",
    "FIT": "train reads data for one input, but the model has red, others; in Python, give fit an array for each",
    "(IDLE)": "nothing is trained here, so",
    "TASK": "start from a classifier",
    "MASKS": "it has a label per picture, but the model gives",
    "BACKBONE": "starts from a classifier of pictures",
    "ONE": "needs a model with one answer for each example",
    "PIXELS": "the task segment needs masks",
    "PICTURES": "is for pictures, but the model takes signals",
}
# The others take a second or more each.
QUICK = {"classify", "anomaly", "autoencoder", "signals"}


def cells(grid):
    header, *rows = map(str.split, grid.strip().splitlines())
    return {(row, column): cell for row, *own in rows for column, cell in zip(header, own, strict=False)}


def each_cell(grid, is_quick):
    return pytest.mark.parametrize(
        ("row", "column", "cell"),
        [
            pytest.param(*pair, cell, id="-".join(pair), marks=() if is_quick(*pair, cell) else pytest.mark.slow)
            for pair, cell in cells(grid).items()
        ],
    )


def test_no_pair_is_missing():
    assert set(cells(FEATURE_WITH_FEATURE)) == {pair[::-1] for pair in itertools.combinations(FEATURES, 2)}
    assert set(cells(TASK_WITH_FEATURE)) == set(itertools.product(TASKS, FEATURES))
    with pytest.raises(ValueError, match="task must be") as refusal:
        tm.train("lenet", "data", task="?")
    tasks = re.findall(r"'(\w+)'", str(refusal.value))
    assert set(cells(MODEL_FOR_TASK)) == set(itertools.product(TASKS, tasks))


@pytest.fixture(scope="module")
def new(tmp_path_factory, toolchain):
    def new_job(kind):
        job = kind(tmp_path_factory.mktemp("job"))
        job.toolchain = toolchain
        return job

    return new_job


@pytest.fixture(scope="module")
def without(new):
    """The network of a job that has only the other features. Many pairs share one."""
    known = {}

    def get(kind, feature=None, others=()):
        key = kind, feature == "int8", others
        if key not in known:
            known[key] = trained(job := new(kind), others, without=[feature] if feature else []), job
        return known[key]

    return get


def assert_refused_at_once(job, cell, attempt):
    """Before the first epoch, and with no file written."""
    before, epochs = set(job.folder.rglob("*")), []
    job.options |= {"on_epoch": epochs.append, "checkpoint": job.folder / "checkpoint"}
    with pytest.raises(ValueError, match=re.escape(WORDS[cell])):
        attempt()
    assert (epochs, set(job.folder.rglob("*"))) == ([], before)


def check(job, net, names):
    for name in filter(names.__contains__, FEATURES):
        FEATURES[name].check(job, net)


@each_cell(FEATURE_WITH_FEATURE, lambda row, column, cell: row != "c" or column == "budget")
def test_two_features(new, without, row, column, cell):
    job, pair = new(Plain), (row, column)
    if cell != "works":
        assert_refused_at_once(job, cell, lambda: trained(job, pair))
        return
    net = trained(job, pair)
    for feature, other in itertools.permutations(pair):
        expected, its_job = without(Plain, feature, (other,))
        share = FEATURES[feature].tolerance
        share = job.rounding if share and other == "bfloat16" else share  # a last bit may tip a rounding
        assert_near(net.predict(job.x), expected.predict(its_job.x), share)
    check(job, net, pair)


@each_cell(TASK_WITH_FEATURE, lambda row, column, cell: cell != "works" or (row in QUICK and column != "c"))
def test_a_task_with_a_feature(new, without, row, column, cell):
    job = new(TASKS[row])
    if cell == "(IDLE)":
        name, value = {"slices": ("micro_batch", 3), "copies": ("copies", 3), "resume": ("resume", True)}[column]
        net = job.train(**job.options, **{name: value}, checkpoint=job.folder / "checkpoint")
        assert any(WORDS[cell] in line and name.replace("_", "-") in line for line in job.said)
    elif cell != "works":
        assert_refused_at_once(job, cell, lambda: trained(job, [column]))
        return
    else:
        net = trained(job, [column])
    expected, x = without(TASKS[row], column)[0], job.inputs_for(net)
    assert min(job.judged(net), job.judged(expected)) > job.bar
    if cell == "(IDLE)" or not FEATURES[column].tolerance:  # any other difference grows as it trains
        assert_near(net.predict(x), expected.predict(x), 0)
    if cell == "works":
        check(job, net, [column])


@each_cell(MODEL_FOR_TASK, lambda row, column, cell: row in QUICK and (cell != "works" or column in QUICK))
def test_one_tasks_model_for_another_task(new, without, row, column, cell):
    job = new(Signals if row == "signals" else TASKS[column])
    job.model = without(TASKS[row])[0]
    if row == "signals" and column == "regress":
        x, y = job.batch_for(job.model)
        np.savez(job.folder / "values.npz", x=x, y=50.5 + 3 * y)
        job.data, job.figure = job.folder / "values.npz", "r2"
    job.task = column
    if cell == "works":
        assert job.judged(job.train(**job.options)) > job.bar
    else:
        assert_refused_at_once(job, cell, lambda: job.train(**job.options))


@pytest.mark.parametrize(
    "task",
    ["classify", "signals", *(pytest.param(each, marks=pytest.mark.slow) for each in ("segment", "detect", "regress"))],
)
def test_fit_trains_a_task_on_several_inputs(new, without, task):
    """As the refusal FIT advises. The second input is added to the first, so both networks must learn alike."""
    start, job = without(TASKS[task])[0], new(TASKS[task])
    x, y = job.batch_for(start)
    x, y = x[:8], y[-8:]  # wrong answers, so that there is something to learn
    options = {"loss": start._options.loss, "task": start.task, "max_batch": 4, "optimizer": tm.SGD(1e-3), "threads": 1}
    one = tm.CNN(start.layers, start.input_shape, **options)
    layers = [tm.Add(inputs=["input", "offset"]), *start.layers]
    two = tm.CNN(layers, {"input": start.input_shape, "offset": start.input_shape}, **options)
    for net, inputs in ((one, x), (two, (x - 7, np.full_like(x, 7)))):
        net.set_params(start.get_params())
        tm.fit(net, (inputs, y), 1, validation=(inputs, y))
    assert differing(one.get_params(), start.get_params())
    assert_close(two.get_params(), one.get_params(), 1e-4)
