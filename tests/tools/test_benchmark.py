"""The benchmark's tools. No test here depends on how fast anything is."""

import argparse
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import benchmark
import chart
import exports
import numpy as np
import predictors
import pytest
import startup
import turns
from estimates import scaling
from networks import NETWORKS, ODD_NETWORKS


def table(name, networks=("lenet",), threads=2, **given):
    args = argparse.Namespace(networks=networks, threads=threads, turns=1, peak=1e11, speed_ups={}, **given)
    args.precision, args.absent = "float32", {}
    return list(benchmark.TABLES[name](args)), args.speed_ups


def returning(value):
    return partial(partial, np.array, value)


def test_rivals_that_disagree_are_not_timed():
    with pytest.raises(AssertionError, match="rivals disagree"):
        turns.timings(returning([1.0, 2.0]), returning([1.0, 2.01]), turns=1)


def test_each_job_gets_its_own_variables():
    job = partial(partial, eval, "float(__import__('os').environ['ANSWER'])")
    turns.timings(returning(42.0), turns.WithVariables(job, {"ANSWER": "42"}), turns=1)


def test_a_runtime_counts_with_its_fastest_form(monkeypatch):
    monkeypatch.setattr(turns, "median_seconds", lambda *jobs, turns: list(jobs))
    assert turns.best_seconds({"a": [5], "b": [], "c": [4, 2, 3], "d": [1, 6]}, turns=1) == {"a": 5, "c": 2, "d": 1}


def test_training_compares_the_best_of_each_side():
    seconds = iter([[0.004, 0.002, 0.006, 0.004], [0.001, 0.002, 0.008, 0.009]])
    rows, speed_ups = table("training", ["lenet", "odd_vgg"], time=lambda *jobs: next(seconds))
    assert rows[1][:7] == ("lenet", "64", "4", "2", "6", "4", "2.00")
    assert [row[rows[0].index("speed-up")] for row in rows[1:]] == ["2.00", "8.00", "4.00"]
    assert speed_ups == {"A training step": pytest.approx({"lenet": 2, "odd_vgg": 8, "geometric mean": 4})}


def test_one_thread_has_one_column_for_pytiml():
    rows, _ = table("training", threads=1, time=lambda *jobs: [1.0] * len(jobs))
    assert {len(row) for row in rows} == {7}


def test_inference_says_why_a_peer_is_missing(monkeypatch, tmp_path):
    monkeypatch.setattr(exports, "exported", lambda name: tmp_path)
    monkeypatch.setattr(turns, "median_seconds", lambda *jobs, turns, check: [0.002] + [0.003] * (len(jobs) - 1))
    (header, row, _), _ = table("inference", ["segnet"])
    cells = dict(zip(header, row, strict=True))
    assert (cells["ncnn, ms"], cells["speed-up"]) == ("– (no unpooling)", "1.50")


def test_the_tables_from_onnx_compare_with_the_fastest_peer(monkeypatch, tmp_path):
    monkeypatch.setattr(exports, "exported", lambda name: tmp_path)
    monkeypatch.setattr(
        turns, "median_seconds", lambda *jobs, turns, check: [0.002, 0.009, 0.005, 0.004, 0.003, 0.007, 0.008]
    )
    (header, row, _), _ = table("onnx_inference", foreign=["yolov8n"])
    assert header[1:6] == ("pytiml, ms", "PyTorch, ms", "ONNX Runtime, ms", "OpenVINO, ms", "ncnn, ms")
    assert row == ("yolov8n", "2", "7", "9", "5", "3", "1.50")
    (_, row, _), _ = table("onnx_training", foreign=["unet"], time=lambda *jobs: [0.004, 0.002, 0.006, 0.005])
    assert row == ("unet", "4", "4", "2", "6", "5", "2.50")


def test_each_table_takes_its_own_of_the_networks_named(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "inference", "onnx_inference", "--networks", "unet", "lenet"])
    args = benchmark.parse_arguments()
    assert (args.networks, args.foreign) == (["lenet"], ["unet"])


@pytest.mark.parametrize("builds", [["avx512", "avx2", "baseline"], ["avx2", "baseline"], ["baseline"]])
def test_isa_covers_the_builds_that_the_processor_runs(builds, monkeypatch):
    monkeypatch.setattr(benchmark, "FLOAT_BUILDS", builds)
    rows, _ = table("isa", time=lambda *jobs: [2.0 ** builds.index(job.variables["PYTIML_ISA"]) for job in jobs])
    assert {len(row) for row in rows} == {1 + 2 * len(builds)}
    assert rows[1][4::2] == ("50%", "25%")[: len(builds) - 1]


def test_startup_scripts_run():
    (_, floor, *others), _ = table("startup")
    assert len(others) == 2
    for _, median, beyond, fastest, _ in others:
        assert 0 < int(fastest) <= int(median) == pytest.approx(int(floor[1]) + int(beyond), abs=1.5)


def test_a_failed_start_is_not_a_time():
    with pytest.raises(subprocess.CalledProcessError):
        startup.seconds_to_run("raise SystemExit(1)")


@pytest.mark.parametrize("name", ODD_NETWORKS)
def test_odd_networks_train(name):
    assert name not in NETWORKS
    assert np.isfinite(benchmark.jobs.pytiml_step(name, threads=1)())


def test_the_chart_is_repeatable_and_keeps_its_text(tmp_path):
    paths = [tmp_path / "first.svg", tmp_path / "second.svg"]
    for path in paths:
        chart.draw({"One image": {"lenet": 0.5, "segnet": 2.0, "geometric mean": 1.0}}, "caption", path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert {"One image", "lenet", "0.50×", "caption"} <= set(ElementTree.parse(paths[0]).getroot().itertext())


@pytest.mark.parametrize(
    "arguments",
    [
        *("nothing", "--turns 0", "startup --chart a.svg", "--chart a.txt", "--chart missing/a.svg"),
        *("onnx_training --networks lenet", "training --networks unet", "training onnx_training --chart a.svg"),
    ],
)
def test_bad_arguments_are_refused_before_any_timing(arguments, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["benchmark.py", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        benchmark.parse_arguments()


@pytest.mark.torch
def test_every_form_of_every_peer_agrees_with_pytiml(monkeypatch, tmp_path):
    if len(list(benchmark.installed_peers())) < len(benchmark.PEERS):
        pytest.skip("needs the benchmark's peers")
    monkeypatch.setattr(exports, "CACHE", tmp_path)
    assert set(turns.best_seconds(predictors.runtimes("odd_resnet", 1), turns=1)) == {"pytiml", *benchmark.PEERS}
    assert [exports.exported("odd_resnet")] == list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("seconds", "workers", "expected"), [([1] * 8, 1, 8), ([1] * 8, 4, 2), ([1] * 9, 4, 3), ([4, 1, 1, 1, 1, 1], 2, 5)]
)
def test_the_simulation_shares_and_steals_tasks(seconds, workers, expected):
    assert scaling.replay(seconds, workers) == pytest.approx(expected, abs=1e-4)


def test_the_simulation_covers_both_kinds_of_work():
    (header, *rows), _ = table("scaling")
    assert [row[1] for row in rows] == ["one image", "training step"] and {len(row) for row in rows} == {len(header)}
