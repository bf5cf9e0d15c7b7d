import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from idx_files import write_split
from picture_files import save

import pytiml as tm
from pytiml._files.safetensors import Reader
from pytiml._jobs import sources

RECIPE = """\
input_shape = [1, 6, 6]
classes = ["dark", "light"]
layers = [
  { type = "Normalize", mean = 128, std = 64 },
  { type = "Conv", channels = 3, kernel_size = 3 },
  { type = "ReLU" },
  { type = "Dropout", p = 0.1 },
  { type = "Linear", features = 2 },
]
[training]
epochs = 4
batch_size = 8
optimizer = { type = "Adam", lr = { type = "Cosine", lr = 0.02 } }
"""
TRAIN = "train net.toml data -o net.safetensors"


@pytest.fixture(autouse=True)
def files(pytiml):
    random = np.random.default_rng(0)
    for prefix, count in (("train", 61), ("t10k", 20)):
        labels = np.arange(count, dtype="u1") % 2
        write_split(
            Path("data"), prefix, random.integers(0, 150, (count, 6, 6), "u1") + 100 * labels[:, None, None], labels
        )
    Path("net.toml").write_text(RECIPE)


def params(path):
    return tm.load(path).get_params()


def test_train_then_eval_then_info(pytiml):
    trained = pytiml(TRAIN)
    assert (trained.status, trained.err) == (0, "")
    assert "epoch 4/4" in trained.out
    assert "20 test images" in pytiml("eval net.safetensors data").out
    figures = json.loads(pytiml("eval net.safetensors data --json").out)
    assert (figures["accuracy"], figures["confusion"], figures["classes"]) == (1, [[10, 0], [0, 10]], ["dark", "light"])
    assert f"val_loss {figures['loss']:.4f}" in trained.out.splitlines()[-2]
    assert tm.load("net.safetensors").summary() in pytiml("info net.safetensors").out


def test_info_gives_the_bytes_that_training_takes(pytiml):
    total = pytiml("info net.toml --batch-size 4 --copies 2").out.split()[-1]
    assert f"in {total} bytes" in pytiml(f"{TRAIN} --batch-size 4 --copies 2").out


def test_flags_override_the_description(pytiml):
    pytiml(f"{TRAIN} --epochs 2 --batch-size 16 --lr 0 --seed 5")
    net = tm.load("net.checkpoint.safetensors")
    assert net.step == 2 * 4
    np.testing.assert_equal(net.get_params(), tm.CNN(net.layers, net.input_shape, seed=5).get_params())


@pytest.mark.parametrize("start", ["net.safetensors", "net.checkpoint.safetensors"])
def test_a_saved_file_trains_further(pytiml, start):
    pytiml(f"{TRAIN} --epochs 1")
    assert "epoch 1/2" in pytiml(f"train {start} data -o more.safetensors --epochs 2").out
    before, after = (json.loads(pytiml(f"eval {name}.safetensors data --json").out)["loss"] for name in ("net", "more"))
    assert after < before


def test_a_folder_without_a_test_split_trains_without_validation(pytiml):
    for path in Path("data").glob("t10k*"):
        path.unlink()
    result = pytiml(TRAIN)
    assert result.status == 0
    assert "val_" not in result.out


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_an_interrupted_run_resumes_to_the_same_bits(pytiml, number, status):
    line = f"{TRAIN} --epochs 60 --batch-size 1 --threads 1 --resume"
    with subprocess.Popen(
        [sys.executable, "-m", "pytiml", *line.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell would ignore it
    ) as child:
        assert "starting afresh" in child.stdout.readline()
        next(printed for printed in child.stdout if printed.startswith("epoch"))
        child.send_signal(number)
        _, errors = child.communicate(timeout=60)
    assert child.returncode == status
    assert "Traceback" not in errors
    assert not Path("net.safetensors").exists()

    assert "holds an unfinished run" in pytiml(TRAIN).err
    assert "resuming at step" in pytiml(f"{TRAIN} --resume").out
    pytiml(line.replace("net.safetensors", "whole.safetensors"))
    np.testing.assert_equal(params("net.safetensors"), params("whole.safetensors"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.toml data -o x", "absent.toml: No such file"),
        ("train net.toml absent -o x", "absent: No such file"),
        ("train net.toml net.toml -o x", "net.toml: damaged, or not an .npz archive"),
        ("train net.toml data -o absent/x", "absent/x: its folder does not exist"),
        ("train net.toml data -o data", "data: not a regular file"),
        ("train net.toml data -o x --checkpoint x", "need a file each"),
        ("train net.toml data -o net.toml", "is not a model, so it is not replaced"),
        ("train net.toml data -o x --freeze", "is untrained"),
        ("train net.toml data -o x --lr -1", "--lr: .*at least 0"),
        ("train typo.toml data -o x", "typo.toml: layer 2: Conv: unknown key 'chanels'"),
        ("train large.toml data -o x", r"data: its images have the shape \(1, 6, 6\), but the model takes \(1, 7, 7\)"),
        ("train net.toml mislabelled -o x", "image 2 has the label 7"),
        ("train data net.toml -o x", "data is given as the model, but it is a folder without"),
        ("train Resnet-18 data -o x", "did you mean 'resnet18'"),
        ("train net.toml data -o x.tflite", "neither reads nor writes .tflite"),
        ("train net.toml data -o x --shift -1", "shift must be at least 0"),
        ("train net.toml data -o x --lr 1e39", "would overflow float32"),
        ("train batch.toml data -o x", "'max_batch' is called 'batch_size' here"),
        ("state net.onnx", "ONNX is read by from_onnx"),
        ("eval net.toml data", "has no trained parameters"),
        ("info data/train-images-idx3-ubyte", "neither a saved model nor UTF-8 text"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(pytiml, line, message):
    Path("typo.toml").write_text(RECIPE.replace("channels", "chanels"))
    Path("batch.toml").write_text(RECIPE.replace("batch_size", "max_batch"))
    Path("net.onnx").touch()
    Path("large.toml").write_text(RECIPE.replace("6, 6", "7, 7"))
    write_split(Path("mislabelled"), "train", np.zeros((3, 6, 6), "u1"), np.array([0, 1, 7], "u1"))
    before = set(Path().rglob("*"))
    result = pytiml(line)
    assert result.status == 2
    assert re.fullmatch(f"pytiml: error: .*{message}.*\n", result.err)
    assert set(Path().rglob("*")) == before


def test_a_resume_of_another_network_or_other_data_is_refused(pytiml):
    pytiml(TRAIN)
    assert "has 61 images" in pytiml(f"{TRAIN} --resume --validation 0.5").err
    assert "images of (1, 6, 6), so --size cannot" in pytiml(f"{TRAIN} --resume --size 8").err
    assert "resuming at step" in pytiml("train gone.toml data -o net.safetensors --resume").out
    assert "segnet does not fit the checkpoint" in pytiml("train segnet data -o net.safetensors --resume").err
    Path("net.toml").write_text(RECIPE.replace("channels = 3", "channels = 4"))
    assert "holds another network" in pytiml(f"{TRAIN} --resume").err


def run_on_two_ranks(line):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", "2", sys.executable, "-m", "pytiml", *line.split(), "--mpi"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.mpi
def test_two_ranks_match_one_process_on_the_joined_batch(pytiml):
    Path("net.toml").write_text('dtype = "float64"\n' + RECIPE)
    ranks = run_on_two_ranks(f"{TRAIN} --batch-size 4")
    assert (ranks.returncode, ranks.stdout.count("saved")) == (0, 1), ranks.stderr
    pytiml("train net.toml data -o alone.safetensors")
    for key, values in params("alone.safetensors").items():
        np.testing.assert_allclose(params("net.safetensors")[key], values, rtol=1e-9)


@pytest.mark.mpi
def test_a_failure_of_the_first_rank_alone_ends_the_job():
    ranks = run_on_two_ranks("train net.toml data -o absent/x")
    assert ranks.returncode != 0
    assert "its folder does not exist" in ranks.stderr


@pytest.mark.mpi
def test_a_wrong_instruction_set_on_one_rank_ends_the_job():
    rank = [sys.executable, "-m", "pytiml", *TRAIN.split(), "--mpi"]
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", "1", *rank, ":", "-n", "1", "env", "PYTIML_ISA=x", *rank]
    ranks = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ranks.returncode != 0
    assert "rank 1 failed: ImportError: PYTIML_ISA is 'x'" in ranks.stderr


def test_a_budget_that_is_too_small_names_one_that_works_and_a_resume_keeps_it(pytiml):
    refused = pytiml(f"{TRAIN} --memory-budget 1kB")
    assert (refused.status, list(Path().glob("*.safetensors"))) == (2, [])
    needed = re.search(r"smallest plan needs ([\d,]+)", refused.err)[1]
    trained = pytiml(f"{TRAIN} --memory-budget {needed.replace(',', '')} --epochs 1").out
    assert f"in {needed} bytes" in trained
    assert "slices of 1" in trained
    assert f"in {needed} bytes" in pytiml(f"{TRAIN} --resume --epochs 2").out
    assert pytiml("eval net.checkpoint.safetensors data").status == 0
    assert "smallest plan" in pytiml("eval net.safetensors data --memory-budget 1kB").err


def test_a_description_may_hold_a_budget_and_a_micro_batch(pytiml):
    Path("net.toml").write_text(RECIPE + 'memory_budget = "1MiB"\nmicro_batch = 3\n')
    shown = pytiml("info net.toml").out
    assert "of a budget of 1,048,576 bytes" in shown
    assert "slices of 3" in shown
    assert "slices of 2" in pytiml("info net.toml --micro-batch 2").out


def test_info_shows_bytes_by_layer_and_kind_and_draws_the_arena(pytiml):
    shown = pytiml("info mobilenet_v2 --train --size 64 --memory-budget 100MB --plot arena.png").out
    header, _, _input, *rows, _, total = shown.split("\n\n")[1].splitlines()
    titles, totals = (re.split(r" {2,}", line)[1:] for line in (header, total))
    sums = dict(zip(titles, totals, strict=False))
    excess, bound = re.search(r"([\d.]+)% above its lower bound of ([\d,]+)", shown).groups()
    assert float(excess) < 25
    assert int(sums["pooled at the peak"].replace(",", "")) == pytest.approx(int(bound.replace(",", "")), rel=0.01)
    assert sums.keys() >= {"parameters", "optimizer state", "gradients"}
    assert f"recomputes {sum(row.endswith('×') for row in rows)} of the layers" in shown
    red, _, blue = np.moveaxis(matplotlib.image.imread("arena.png")[..., :3], -1, 0)
    assert min((red > blue + 0.5).mean(), (blue > red + 0.5).mean()) > 0.005  # recomputed maps, and the others


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs a folder in which nobody can make a file")
def test_an_output_that_cannot_be_written_is_noticed_before_training(pytiml):
    refused = pytiml("train net.toml data -o /proc/net.safetensors --checkpoint run.safetensors")
    assert (refused.status, refused.out) == (2, "")
    assert "/proc/net.safetensors: its folder cannot be written to" in refused.err


def test_a_saved_model_is_summed_once_unless_it_changes_meanwhile(pytiml, monkeypatch):
    pytiml(f"{TRAIN} --epochs 1")
    verify, summed = Reader.verify, []
    monkeypatch.setattr(Reader, "verify", lambda reader: summed.append(verify(reader)))
    assert (pytiml("eval net.safetensors data").status, len(summed)) == (0, 1)
    source = sources.saved(Path("net.safetensors"))
    Path("damaged").write_bytes(Path("net.safetensors").read_bytes()[:-4] + b"oops")
    Path("damaged").replace("net.safetensors")
    with pytest.raises(tm.FormatError, match="checksum"):
        source.build()


def test_a_very_short_run_is_pointed_out(pytiml):
    assert "so few updates (2)" in pytiml(f"{TRAIN} --epochs 1 --batch-size 32").out
    assert "note" not in pytiml(TRAIN).out


def test_info_and_profile_plan_as_train_does(pytiml):
    pytiml(TRAIN)
    total = pytiml("info net.safetensors --freeze").out.split()[-1]
    assert f"in {total} bytes" in pytiml("train net.safetensors data -o tuned --freeze").out
    assert "OneCycle(0.001)" in pytiml("info net.safetensors --train").out
    assert pytiml("profile net.toml --train").out.startswith("batch 8,")
    Path("net.toml").write_text(RECIPE + "memory_budget = 1\n")
    assert "the memory budget is 1 bytes" in pytiml("profile net.toml --train").err


@pytest.mark.mpi
def test_mpi4py_without_a_library_is_one_line():
    command = [sys.executable, "-m", "pytiml", *TRAIN.split(), "--mpi"]
    failed = subprocess.run(command, env=os.environ | {"MPI4PY_LIBMPI": "absent.so"}, capture_output=True, text=True)
    assert failed.returncode == 2
    assert re.fullmatch("pytiml: error: .*pip install mpich\n", failed.stderr)


def test_train_and_eval_first_say_what_they_read(pytiml):
    assert pytiml(TRAIN).out.splitlines()[:2] == [
        "read 61 train images with 2 labels: 0 (31) | 1 (30)",
        "read 20 test images with 2 labels: 0 (10) | 1 (10)",
    ]
    account = f"{tm.datasets.describe(tm.datasets.load('data', 'test'))}\n"
    assert pytiml("eval net.safetensors data").out.startswith(account)
    assert pytiml("eval net.safetensors data --json").err == account


@pytest.mark.parametrize("flags", ["--layout groups", "--labels all.csv --label-column shade --skip-conflicts"])
def test_flags_settle_an_ambiguous_folder(pytiml, flags):
    names = [f"fold{fold}/{shade}/0.png" for fold in (1, 2) for shade in ("dark", "light")]
    for name in names:
        save(Path("photos", name), np.zeros((6, 6), "u1"))
    Path("photos/fold1/dark/notes.txt").touch()
    Path("all.csv").write_text("file,fold,shade\n" + "".join(f"{name},{name[4]},{name[6:-6]}\n" for name in names))
    assert "--layout groups" in pytiml("train net.toml photos -o net").err
    for line in ("train net.toml photos -o net", "eval net photos"):
        assert pytiml(f"{line} {flags}").out.splitlines()[:2] == [
            "read 4 images of 2 classes: dark (2) | light (2)",
            "passed over 1 (no picture's extension): photos/fold1/dark/notes.txt",
        ]


def test_a_warning_of_the_library_is_one_line_of_a_note(pytiml):
    np.savez("unit.npz", x=np.linspace(0, 1, 8 * 28 * 28).reshape(8, 28, 28), y=np.arange(8) % 2)
    status, _, err = pytiml("train lenet unit.npz -o net --epochs 1")
    assert (status, err) == (0, "pytiml: note: data: its values run from 0 to 1, but the model expects 0 to 255\n")
