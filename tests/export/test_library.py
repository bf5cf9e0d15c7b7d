"""The exported folder and its library, as a C programmer meets them."""

import platform
import re
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from c_exports import STRICT, output_of
from samples import SHAPE, batch, plain, stateful, trained, trainer

import pytiml as tm
from pytiml._export.targets import TARGETS, target_named
from pytiml._machine import builds

AWKWARD = ['a "quoted" \\', "*/ ??/ %s $(x) #error", "größe 猫 1", "/* é7 ??/"]
TWO_MODELS = """
#include <cstdio>
#include "eye/eye.h"
#include "ear/x.h"
alignas(64) static char first[EYE_MEMORY_BYTES], second[X_MEMORY_BYTES];
int main() {
    eye *one = eye_init(first, sizeof first);
    x *other = x_init(second, sizeof second);
    float input[3] = {-1, 0, 2}, y[3], z[3];
    if (eye_predict(one, input, 1, y) || x_predict(other, input, 1, z)) return 1;
    std::printf("%g %g %g %g", y[0], y[2], z[0], z[2]);
}
"""


def constant(folder, name):
    return float(re.search(rf"#define MODEL_{name} (\S+)", (folder / "model.h").read_text())[1])


def files_in(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_two_models_build_with_make_alone_and_share_a_program_in_cxx(tmp_path):
    tm.to_c(tm.CNN([tm.ReLU()], (3,)), tmp_path / "eye", name="eye")
    tm.to_c(tm.CNN([tm.Clip(-0.5, 1)], (3,), classes=["a", "b", "c"]), tmp_path / "ear", name="x", isa="baseline")
    output_of("make", cwd=tmp_path / "eye")
    output_of("make", "example", cwd=tmp_path / "ear")
    np.float32([-1, 0, 2]).tofile(tmp_path / "input")
    assert output_of(tmp_path / "ear/example", tmp_path / "input") == "-0.5\ta\n0\tb\n1\tc\n"
    (tmp_path / "two.cpp").write_text(TWO_MODELS)
    output_of("c++", *STRICT.split(), "two.cpp", "eye/libeye.a", "ear/libx.a", "-lm", "-pthread", cwd=tmp_path)
    assert output_of(tmp_path / "a.out") == "0 2 -0.5 1"


def test_bad_input_is_refused_and_changes_nothing(toolchain, tmp_path):
    toolchain.export(trainer(micro_batch=4, threads=2), tmp_path)
    assert toolchain.run(tmp_path, "guards", 2000) == "all refused\n"


def test_it_needs_no_python_no_heap_and_no_variables(toolchain, tmp_path):
    if "sanitize" in toolchain.flags:
        pytest.skip("a sanitizer brings variables of its own")
    library = toolchain.export(trainer(), tmp_path) / "libmodel.a"
    needed = output_of("nm", "--undefined-only", library)
    assert "memset" in needed
    assert not re.search(r"Py|alloc|\bfree\b|mmap|GOMP", needed)
    assert not re.search(r"^\.(data|bss) +[1-9]", output_of("size", "-A", library), re.MULTILINE)
    defined = re.findall(r"^\w+ [A-Z] (\w+)", output_of("nm", "--defined-only", library), re.MULTILINE)
    assert defined
    assert all(name.startswith("model_") for name in defined)


def test_frozen_weights_are_not_in_the_block(tmp_path):
    layers = [tm.Linear(2000), tm.ReLU(), tm.Linear(4, name="head")]
    net = trainer(lambda: layers, level=tm.Level.INFER, levels={"head": tm.Level.TRAIN})
    tm.to_c(net, tmp_path)
    head = sum(values.nbytes for values in net.get_params(trainable_only=True).values())
    assert constant(tmp_path, "MEMORY_BYTES") < net.plan.arena_bytes + 4 * head + 20_000 < net.plan.total_bytes
    assert constant(tmp_path, "SAVED_BYTES") < 2 * head + 1000


def test_names_stay_text(toolchain, tmp_path):
    layers = [tm.Linear(3, name=AWKWARD[1]), tm.Linear(4, name=AWKWARD[0])]
    net = trainer(lambda: layers, {AWKWARD[3]: SHAPE}, classes=AWKWARD)
    toolchain.drive(toolchain.export(net, tmp_path), *batch(), steps=1)
    assert (tmp_path / "classes").read_bytes().decode().split("\0")[:-1] == AWKWARD
    assert tm.from_c(tmp_path, tmp_path / "saved").step == 1


def test_the_header_has_only_what_the_network_can_do(tmp_path):
    layers = [tm.Conv(1, 1, name="heat"), tm.GlobalMaxPool(), tm.Flatten(name="score")]
    tm.to_c(tm.CNN(layers, SHAPE, outputs=["heat", "score"], task=tm.Anomalies(1.25)), tmp_path)
    assert [constant(tmp_path, name) for name in ("THRESHOLD", "OUTPUT_SIZE", "OUTPUT_1_OFFSET")] == [1.25, 65, 64]
    assert not re.search("model_train_step|model_find_boxes", (tmp_path / "model.h").read_text())
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_a_processor_without_the_instruction_set_is_refused(tmp_path):
    missing = [name for name, each in TARGETS.items() if each.machine == platform.machine()]
    if not (missing := [name for name in missing if TARGETS[name].isa not in tm.build_info()["available"]]):
        pytest.skip("this processor runs them all")
    tm.to_c(tm.CNN([tm.ReLU()], (3,)), tmp_path, isa=missing[0])
    output_of("make", "example", "CFLAGS=-O1", cwd=tmp_path)
    with pytest.raises(AssertionError, match=f"lacks the instruction set {missing[0]}"):
        output_of(tmp_path / "example")


@pytest.mark.parametrize("isa", tm.build_info()["available"])
def test_planning_for_a_target_needs_none_of_its_kernels(monkeypatch, isa):
    monkeypatch.setattr(builds, "isa", isa)
    real, described = builds.build_for("float32"), target_named(isa).build
    for ours, theirs in ((described, real), (described.narrow, real.narrow), (described.int8, real.int8)):
        for field in ("name", "dtype", "lanes", "panel", "isa", "word", "is_narrow"):
            assert getattr(ours, field) == getattr(theirs, field), field
    assert described.int8.kernels.CELLS_ARE_CODES == real.int8.kernels.CELLS_ARE_CODES


def test_the_flags_are_those_of_the_build():
    meson = (Path(__file__).parents[2] / "meson.build").read_text()
    flags = {
        flag
        for each in TARGETS.values()
        for flag in f"{each.flags} {each.dot_flag} {each.pairs_flag} {each.gcc_flags}".split()
    }
    assert flags == set(re.findall(r"'(-m\S+?|--param\S+?|-fno-schedule-insns|-frename-registers)'", meson))


# The folder


def test_a_second_export_rewrites_only_what_has_changed_and_keeps_an_edited_example(tmp_path):
    tm.to_c(net := trainer(), tmp_path)
    (tmp_path / "main.c").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    before = files_in(tmp_path)
    net.train_step(*batch())
    tm.to_c(net, tmp_path)
    changed = {path.name for path, now in files_in(tmp_path).items() if now != before[path]}
    assert changed == {"weights.bin", "plan.c", "checkpoint.safetensors", ".pytiml-export"}
    tm.to_c(net.copy(share_params=True, optimizer=None), tmp_path)
    assert {path.name for path in before.keys() - files_in(tmp_path).keys()} == {"checkpoint.safetensors"}


@pytest.mark.parametrize("name", ["Makefile", "main.c", "README.md", "runtime", "runtime/simd.h", ".pytiml-export"])
def test_no_other_file_is_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(OSError, match=re.escape(name)):
        tm.to_c(trainer(), tmp_path)
    assert files_in(tmp_path) == before


def test_nor_is_one_that_was_changed_or_another_export(tmp_path):
    tm.to_c(trainer(), tmp_path)
    (tmp_path / "Makefile").write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(FileExistsError, match="changed since the last export"):
        tm.to_c(trainer(plain), tmp_path)
    with pytest.raises(FileExistsError, match="holds the export 'model'"):
        tm.to_c(trainer(plain), tmp_path, name="other")
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (trainer, {"name": "my-model"}, "must be a C name"),
        (trainer, {"name": "class"}, "means something else"),
        (trainer, {"name": "signal"}, "means something else"),
        (trainer, {"isa": "avx3"}, "avx2"),
        (trained, {}, "wait for an update"),
        (lambda: trainer(dtype="float64"), {}, "computes in float32"),
        (lambda: trainer(optimizer=tm.SGD(tm.Cosine(0.1))), {}, "give it steps="),
        (lambda: trainer(loss=tm.CustomLoss(lambda y, t: (0, y))), {}, "cannot train in C"),
        (stateful, {}, "must be a CNN"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, make, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tm.to_c(make(), tmp_path / "out", **arguments)
    assert not list(tmp_path.iterdir())


def test_a_schedule_that_has_ended_gets_a_warning(tmp_path):
    net = trainer(optimizer=tm.SGD(tm.Cosine(0.1, 1)))
    net.train_step(*batch())
    with pytest.warns(UserWarning, match="schedule has ended"):
        tm.to_c(net, tmp_path)


# Back from C


def test_from_c_refuses_damage_and_other_frozen_weights(toolchain, tmp_path):
    frozen = {"level": tm.Level.INFER, "levels": {"head": tm.Level.TRAIN}}
    toolchain.drive(toolchain.export(trainer(**frozen), tmp_path), *batch(), steps=2)
    saved, damaged = (tmp_path / "saved").read_bytes(), tmp_path / "damaged"
    assert zlib.crc32(saved[:-4]).to_bytes(4, "little") == saved[-4:]
    for data in (b"", saved[:-1], saved[:-9] + b"\x55" + saved[-8:], saved[:30] + b"x" + saved[31:]):
        damaged.write_bytes(data)
        with pytest.raises(tm.FormatError, match="damaged"):
            tm.from_c(tmp_path, damaged)
    trainer(**frozen, seed=1).save(tmp_path / "other")
    with pytest.raises(tm.FormatError, match="other frozen weights"):
        tm.from_c(tmp_path / "other", tmp_path / "saved")


def test_what_another_network_has_learned_is_refused(toolchain, tmp_path):
    def net(activation=tm.ReLU, classes="abcd", **options):
        return trainer(lambda: [tm.Linear(5), activation(name="curve"), tm.Linear(4)], classes=list(classes), **options)

    toolchain.drive(toolchain.export(net(optimizer=tm.Adam()), tmp_path), *batch(), steps=2)
    saved = (tmp_path / "saved").rename(tmp_path / "resume")
    assert tm.from_c(tmp_path, saved, classes=list("wxyz")).classes == list("wxyz")
    assert not tm.from_c(tmp_path, saved, optimizer=tm.SGD(0.1, 0.9))["linear1"].state["weight_inc"].any()
    for other, cause in (({"activation": tm.Tanh}, "other layers"), ({"classes": "dcba"}, "other classes")):
        toolchain.export(net(optimizer=tm.Adam(), **other), tmp_path)
        with pytest.raises(tm.FormatError, match=cause):
            tm.from_c(tmp_path, saved)
    (tmp_path / "drive").unlink()
    with pytest.raises(AssertionError, match="that of another network"):
        toolchain.drive(tmp_path, *batch())


def test_no_flags_of_the_user_hide_nan_or_lose_the_weights(tmp_path):
    tm.to_c(trainer(lambda: [tm.GlobalAvgPool(), tm.Flatten(), tm.Scale(0.5)], max_batch=2), tmp_path, name="fit")
    commands = output_of("make", "--dry-run", "CFLAGS=-Ofast -flto -std=c11", cwd=tmp_path)
    assert commands.count("-Ofast -flto -std=c11 -std=gnu11 -fno-fast-math -fno-math-errno -fno-lto") == 2
    output_of("cc", "-fsyntax-only", "plan.c", cwd=tmp_path)
    with pytest.raises(AssertionError, match="would not be refused"):
        output_of("cc", "-fsyntax-only", "-ffast-math", "plan.c", cwd=tmp_path)


def test_the_command_line_goes_to_c_and_back(toolchain, pytiml, tmp_path):
    net = trainer()
    net.save("checkpoint.safetensors", state=True)
    net.save("model.safetensors")
    assert pytiml("convert model.safetensors plain --to c --batch-size 3 --threads 5 --isa aarch64").status == 0
    assert [constant(tmp_path / "plain", name) for name in ("TRAINS", "MAX_BATCH", "MAX_THREADS")] == [0, 3, 5]
    assert "CC = " in (tmp_path / "plain/Makefile").read_text()
    assert pytiml("convert checkpoint.safetensors learning --to c").status == 0
    after = toolchain.drive(toolchain.export(net, tmp_path / "learning"), *batch(), steps=2)[1]
    assert pytiml("convert learning back.safetensors --learned learning/saved").status == 0
    np.testing.assert_array_equal(tm.load("back.safetensors", max_batch=6).predict(batch()[0]), after)
    assert "--isa is for --to c" in pytiml("convert model.safetensors out.onnx --isa avx2").err


def test_the_example_learns_a_new_class_and_remembers_it(toolchain, tmp_path):
    def shares_right():
        lines = output_of("./example", "test", *tmp_path.glob("exam/*"), cwd=tmp_path)
        right = {name: int(count) / 40 for name, count in re.findall(r"(.+): (\d+) of 40", lines)}
        return right.pop("Bag"), np.mean(list(right.values()))

    output_of(sys.executable, Path(__file__).parents[2] / "examples/learn_in_c/export.py", tmp_path)
    toolchain.build(tmp_path, "example")
    new_before, known_before = shares_right()
    output_of("./example", "teach", *sorted(tmp_path.glob("lessons/*")), cwd=tmp_path)
    new, known = shares_right()
    assert new_before < 0.2 < 0.7 < new
    assert known > known_before - 0.05
