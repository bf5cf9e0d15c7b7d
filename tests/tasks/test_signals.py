"""The recordings are synthetic: tones of two pitches in noise."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from samples import assert_same

import pytiml as tm
from pytiml._data.signals.recording import read, resampled

PITCHES = {"high": 1500, "low": 300}
pytestmark = pytest.mark.usefixtures("pytiml")


def tone(name, seconds, rate=8000, seed=0):
    rng, times = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * PITCHES[name] * rng.uniform(0.9, 1.1) * times + seed) + rng.normal(
        0, 0.02, len(times)
    )


def write_sounds(seconds=0.25, count=10):
    for name in PITCHES:
        Path("sounds", name).mkdir(parents=True)
        for number in range(count):
            soundfile.write(
                f"sounds/{name}/{number}.{('wav', 'FLAC')[number % 2]}", tone(name, seconds, seed=number), 8000
            )


def rows(seed=0):
    return [
        [label, *tone(name, 0.003, seed=seed + number).round(4)]
        for number in range(12)
        for label, name in ((-1, "low"), (1, "high"))
    ]


def lines(table, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in table)


def test_keywords_from_training_to_int8_at_any_rate_and_along_a_recording(pytiml, as_json, whole_path):
    write_sounds()
    assert "2,000 samples at 8,000 Hz" in pytiml("train ds_cnn sounds -o net --epochs 15 --batch-size 4").out
    figures, in_int8 = whole_path("sounds", "sounds/low/0.wav")
    assert (
        figures["held_out"]["accuracy"] == in_int8["accuracy"] == 1 and "the signal" in Path("report.html").read_text()
    )

    soundfile.write("long.wav", np.column_stack([np.append(tone("low", 1, 44100), tone("high", 1, 44100))] * 2), 44100)
    ((*_, windows),) = (each.values() for each in as_json("predict net long.wav"))
    assert (windows[0]["start"], windows[-1]["end"]) == (0, 2)
    assert {each["top"][0]["class"] for each in windows if each["end"] <= 1} == {"low"}
    assert {each["top"][0]["class"] for each in windows if each["start"] >= 1} == {"high"}
    assert pytiml("predict net long.wav").out.splitlines()[-1].endswith("high")
    np.save("short.npy", (tone("low", 0.2, 40_000) * 32767).astype("i2"))
    assert as_json("predict net short.npy --rate 40000")[0]["top"][0]["class"] == "low"
    assert tm.predict(tm.load("net"), tone("high", 0.25))[0]["top"][0]["class"] == "high"


def test_the_ucr_archives_tables(pytiml, as_json):
    Path("ucr").mkdir()
    for split, seed in (("TRAIN", 0), ("TEST", 50)):
        Path(f"ucr/Tones_{split}.tsv").write_text(lines(rows(seed), "\t"))
    assert pytiml("train fcn ucr/Tones_TRAIN.tsv -o net --epochs 20").status == 0
    assert as_json("eval net ucr/Tones_TEST.tsv")["accuracy"] == as_json("eval net ucr")["accuracy"] == 1
    assert [each["top"][0]["class"] for each in as_json("predict net ucr/Tones_TEST.tsv")] == ["-1", "1"] * 12


TITLES = ["label", *(f"s{number}" for number in range(24))]
SPELLINGS = {
    "Excel's UTF-8": lambda table: "\ufeff" + lines([TITLES, *table]).replace("\n", "\r\n") + ",,,\r\n",
    "German": lambda table: "sep=;\nVersuch 7;;\n\n" + lines([TITLES, *table], ";").replace(".", ","),
    "quoted": lambda table: lines([[f'"{cell}"'.replace(".", ",") for cell in row] for row in table]),
    "label last": lambda table: lines([[*row[1:], f"{row[0]:.7e}"] for row in table], ", "),
    "pandas": lambda table: lines([["", *range(25)], *([number, *row] for number, row in enumerate(table))]),
    "old Mac": lambda table: lines(table).replace("\n", ",\r").replace(",-", ",−"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(spelling):
    Path("table.csv").write_bytes(SPELLINGS[spelling](rows()).encode())
    data = tm.datasets.load("table.csv")
    np.testing.assert_array_equal(data.x[:, 0], np.float32(rows())[:, 1:])
    assert (data.classes, data.y.tolist()) == (["-1", "1"], [0, 1] * 12)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#DIV/0!", "'#DIV/0!' in column 4"),
        ("", "an empty cell"),
        ("1e99", "finite"),
        ("NaN", "is NaN"),
        ("1,2", "26 cells"),
        ('"1,234"', "comma"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(cell, message):
    table = rows()
    table[5][3] = cell
    Path("table.csv").write_text(lines(table))
    with pytest.raises(tm.FormatError, match=f"table.csv, line 6: .*{message}"):
        tm.datasets.load("table.csv")


def test_no_recording_reaches_both_sides_of_a_split(pytiml):
    write_sounds(seconds=2.2, count=3)
    net = tm.CNN([tm.Conv(2, 3), tm.GlobalAvgPool(), tm.Linear(2)], (1, 4000), max_batch=8, optimizer=tm.Adam())
    data = tm.datasets.load("sounds")
    rest, held = data.prepared_for(net).split(0.3)
    assert (len(rest), len(held)) == (32, 16) and set(rest.paths).isdisjoint(held.paths)
    tm.fit(net, data, 1, validation=0.3)
    assert tm.evaluate(net, data)["held_out"]["support"] == [8, 8] and net.preprocess.rate == 8000


def test_the_columns_of_sensors_are_matched_by_title_and_times_are_left_out(pytiml, as_json):
    for name in PITCHES:
        Path("motors", name).mkdir(parents=True)
        for number in range(4):
            x = tone(name, 0.003, seed=number) + 9.8
            table = [("Time (s)", "x", "y"), *((f"12:00:{second:02}", each, 0) for second, each in enumerate(x))]
            Path(f"motors/{name}/{number}.csv").write_text(lines(row[:: 1 if number < 3 else -1] for row in table))
    assert pytiml("train fcn motors -o net --epochs 25 --validation 0").status == 0
    assert as_json("eval net motors")["accuracy"] == 1 and tm.load("net").preprocess.columns == ("x", "y")
    Path("other.csv").write_text("x,z\n1,2\n3,4\n")
    Path("empty.wav").touch()
    errors = pytiml("predict net other.csv empty.wav motors/low/0.csv")
    assert "unknown column 'y'" in errors.err and "empty.wav: damaged" in errors.err and "low" in errors.out


@pytest.mark.parametrize(("rate", "wanted"), [(44100, 16000), (8000, 16000), (22050, 22051), (48000, 16000)])
def test_rates_are_converted_without_aliases(rate, wanted):
    def wave(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)[None].astype("f4")

    beyond = wave(0.55 * wanted, rate) if 0.55 * wanted < rate / 2 else 0
    found = resampled(wave(3000, rate) + beyond, rate, wanted)[:, : wanted // 10]
    np.testing.assert_allclose(found[:, 200:-200], wave(3000, wanted)[:, 200:-200], atol=1e-3)


def test_each_change_to_a_signal():
    x = np.tile(np.random.default_rng(0).normal(size=400).astype("f4"), (50, 1, 1))
    x += 5 - x.mean()

    def changed(**changes):
        return tm.Augment(**changes)(x, np.zeros(50), np.random.default_rng(0))[0] - 5

    np.testing.assert_allclose(changed() + 5, x, atol=1e-5)
    assert set(changed(shift=3).argmax(axis=2).ravel() - x[0].argmax()) == set(range(-3, 4))
    gains = changed(gain=0.5).std(axis=2) / x.std()
    assert 0.5 <= gains.min() < 0.6 and 1.4 < gains.max() <= 1.5
    assert 60 < (np.abs(changed(mask_time=0.2)) < 1e-5).sum(axis=2).max() <= 81
    assert 20 < (np.abs(np.fft.rfft(changed(mask_band=0.2))) < 1e-3).sum(axis=2).max() <= 75
    assert 0.08 < (changed(noise=0.1) + 5 - x).std(axis=2).max() / np.ptp(x) < 0.12
    with pytest.raises(ValueError, match="rotate is not for signals"):
        changed(rotate=5)


@pytest.mark.parametrize(
    "text",
    [
        "Sample rate,100\nGain,2\nax,ay\n1,5\n3,4\n2,7\n",
        "Run 1;;\nRate;100;\nZeitstempel;ax;ay\n0;1;5\n1;3;4\n2;2;7\n",
        "Date,Time,Time (min),ax,ay\n2026-01-05,10:00:01,0,1,5\n2026-01-05,10:01:01,1,3,4\n2026-01-05,10:02:01,2,2,7\n",
        "ax,ay,remark\n1,5,\n3,4,\n2,7,\n",
    ],
)
def test_loggers_remarks_and_columns_of_time_do_no_harm(text):
    Path("log.csv").write_text(text)
    found = read(Path("log.csv"))
    assert (found.samples.tolist(), found.columns) == ([[1, 3, 2], [5, 4, 7]], ["ax", "ay"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,a,b,c\n0,#N/A,#N/A,#N/A\n1,1,2,3\n0,3,2,1\n", "line 2: expected a number"),
        ("time,ax,ay,label\n" + "".join(f"{i},1,2,{i // 20}\n" for i in range(40)), "a label for each moment"),
        ("".join(f"{i},0.5,0.25,{i}.5\n" for i in range(40)), "every row has a label of its own"),
    ],
    ids=["a slip in the first row", "a log", "row numbers"],
)
def test_a_table_that_would_teach_nonsense_is_refused(text, message):
    Path("table.csv").write_text(text)
    with pytest.raises(tm.FormatError, match=message):
        tm.train("fcn", "table.csv", epochs=1)


def test_the_column_of_labels_is_remembered(as_json):
    flips = np.random.default_rng(0).integers(2, size=40)
    np.savetxt("bits.csv", np.column_stack([flips, *[np.arange(40) % 2] * 12]), "%d", ",")
    tm.train("fcn", "bits.csv", "bits.safetensors", label_column="last", epochs=20, log=None)
    assert as_json("eval bits.safetensors bits.csv")["accuracy"] == 1


def test_quantize_takes_recordings_without_labels(pytiml):
    write_sounds()
    tm.train("ds_cnn", "sounds", "net.safetensors", epochs=1, log=None)
    assert pytiml("quantize net.safetensors sounds/low -o small.safetensors").err == ""
    small = tm.quantize(net := tm.load("net.safetensors"), "sounds/low")
    assert_same(tm.load("small.safetensors").get_params(), small.get_params())
    assert small.classes == ["high", "low"] and tm.quantization_report(net, small, "sounds/low").output_error < 0.1

    Path("sounds/low").rename("sounds/hum")
    assert "taken without their labels" in pytiml("quantize net.safetensors sounds -o small.safetensors").err
    with pytest.warns(UserWarning, match="taken without their labels"):
        tm.quantize(net, "sounds", max_drop=0.5)
    assert_same(tm.quantize(net, tm.datasets.load("sounds")).get_params(), tm.quantize(net, "sounds").get_params())


class TestRecordingsWithATable:
    @pytest.fixture
    def flow(self, pytiml):
        """Logs whose amplitude is the flow, in a flat folder with their table."""
        Path("flow").mkdir()
        rows = ["Nr;File;Flow (l/s);Wear;Kind"]
        for number, amplitude in enumerate(np.random.default_rng(0).uniform(1, 9, 40)):
            samples = np.column_stack([np.arange(16), amplitude * np.sin(np.arange(16) + number)])
            np.savetxt(f"flow/{number}.csv", samples, delimiter=",", header="time,pressure", comments="")
            kind = "low" if amplitude < 5 else "high"
            rows.append(f"{number + 1};{number}.csv;{amplitude:.2f};{100 - 5 * amplitude:.2f};{kind}")
        Path("flow/meta.csv").write_text("\n".join(rows))

    @pytest.mark.parametrize(
        ("path", "more"), [("flow", {}), ("flow/meta.csv", {}), ("flow", {"labels": "flow/meta.csv"})]
    )
    def test_classes(self, flow, path, more):
        data = tm.datasets.load(path, label_column="Kind", **more)
        assert (len(data), data.classes) == (40, ["high", "low"])
        peaks = np.array([abs(x).max() for x, _ in data])
        assert peaks[data.labels == 1].max() < 5 < peaks[data.labels == 0].min() / 0.95

    def test_values_are_learned_and_judged_one_by_one(self, flow, pytiml, as_json):
        assert pytiml("train fcn flow --task regress --epochs 40 -o net").status == 0
        figures = as_json("eval net flow --report report.html")
        assert figures["classes"] == ["Flow (l/s)", "Wear"]
        assert min(figures["r2_by_value"]) > 0.9
        assert figures["mae"] == pytest.approx(np.mean(figures["mae_by_value"]))
        assert figures["mae_by_value"][0] < figures["mae_by_value"][1] / 2
        assert re.search(r"^Wear +[\d.]+ +0\.9", pytiml("eval net flow").out, re.MULTILINE)
        assert "<th>Wear</th>" in Path("report.html").read_text()

    def test_a_missing_one_is_named(self, flow):
        Path("flow/7.csv").unlink()
        with pytest.raises(tm.FormatError, match=r"line 9: found no recording named '7\.csv'"):
            tm.datasets.load("flow", task="regress")

    @staticmethod
    def lay_out(place, tables):
        """Eight sounds, whose place and whose tables' rows are formats of their number, class, fold and split."""
        sounds = [
            {"n": n, "kind": ("cat", "dog")[n % 2], "fold": n // 4, "split": ("train", "test")[n // 6]}
            for n in range(8)
        ]
        for sound in sounds:
            Path("set", place.format(**sound)).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(Path("set", place.format(**sound)), np.full(50, sound["n"] % 2 / 2), 8000)
            for name, (header, row) in tables.items():
                (table := Path("set", name.format(**sound))).parent.mkdir(exist_ok=True)
                before = table.read_bytes() if table.exists() else f"{header}\r\n".encode()
                table.write_bytes(before + f"{row.format(**sound)}\r\n".encode("latin-1"))

    LABELS = "file,label", "{n}.wav,{kind}"

    @pytest.mark.parametrize(
        ("place", "tables", "count"),
        [
            ("{n}.wav", {"labels.csv": LABELS}, 8),
            ("audio/{n}.wav", {"labels.csv": ("id,label", "{n},{kind}")}, 8),
            ("audio/{n}.wav", {"meta/all.csv": LABELS}, 8),
            ("audio/{n}.wav", {"meta/{split}.csv": LABELS}, 6),
            ("{split}/{n}.wav", {"{split}/metadata.csv": LABELS}, 6),
            ("{split}/{kind}/{n}.wav", {"speakers.csv": ("file,speaker", "{n}.wav,s{fold}")}, 6),
            ("{kind}/{n}.wav", {"notes.csv": ("note", "gr\xfcn"), "files.csv": ("file", "{n}.wav")}, 8),
        ],
    )
    def test_layouts(self, place, tables, count):
        self.lay_out(place, tables)
        data = tm.datasets.load("set")
        assert (data.classes, [2 * x.max() for x, _ in data]) == (["cat", "dog"], data.labels.tolist())
        assert len(data) == count

    def test_folds_are_not_taken_for_classes(self):
        self.lay_out("fold{fold}/{n}.wav", {"labels.csv": self.LABELS})
        with pytest.raises(tm.FormatError, match="sorts the recordings in another way"):
            tm.datasets.load("set")
        assert tm.datasets.load("set", labels="set/labels.csv").classes == ["cat", "dog"]

    def test_names_without_extensions(self):
        self.lay_out("{n}.wav", {"pets.csv": ("id,label", "{n},{kind}")})
        assert tm.datasets.load("set", labels="set/pets.csv").labels.tolist() == [0, 1] * 4

    def test_the_other_commands_find_the_labels_and_pass_over_their_table(self, pytiml, as_json):
        self.lay_out("audio/{n}.wav", {"meta.csv": ("file,target,category", "{n}.wav,{fold},{kind}")})
        assert pytiml("train fcn set --label-column category --epochs 1 -o net").status == 0
        assert as_json("eval net set")["support"] == [4, 4]
        assert len(as_json("predict net set")) == as_json("quantize net set -o small")["images"] == 8

    def test_a_title_alone_does_not_make_row_numbers(self):
        self.lay_out("{n}.wav", {"gases.csv": ("index,file,NO,NO2", "{n},{n}.wav,{fold},{n}")})
        assert tm.datasets.load("set", task="regress").classes == ["NO", "NO2"]
