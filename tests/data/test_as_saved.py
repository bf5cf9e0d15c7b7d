"""Files as people and other programs write them give the right values, or an error that says why not."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from picture_files import save
from PIL import Image

import pytiml as tm
from pytiml._data.masks.outlines import Outlines, checked_outline
from pytiml._data.signals import recording


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return Path(name)


def picture(name):
    save(Path(name), Image.new("RGB", (4, 3), (128, 0, 0)))


class TestRecordings:
    @pytest.mark.parametrize(
        ("text", "columns"),
        [
            ("Time,Sample\n0,512\n1,498\n2,530\n", {"Sample": [512, 498, 530]}),
            ("Sample,Step,T\n1,0,20.5\n2,1,20.25\n3,0,20.25\n", {"Step": [0, 1, 0], "T": [20.5, 20.25, 20.25]}),
            ("t,frame,x\n0.5,7,3\n0.75,8,1\n1,9,2\n", {"x": [3, 1, 2]}),
            ("t,x\n10:00:00,3\n10:00:01,1\n", {"x": [3, 1]}),
            ("x,y,Remarks\n1,5,\n3,4,door shut\n2,7,\n", {"x": [1, 3, 2], "y": [5, 4, 7]}),
            ("x,Comment,y\n1,ok,5\n3,ok,4\n", {"x": [1, 3], "y": [5, 4]}),
            ("x,notes\n1,60\n3,62\n", {"x": [1, 3], "notes": [60, 62]}),
        ],
    )
    def test_channels_are_told_from_counters_and_remarks(self, text, columns):
        found = recording.read(write("log.csv", text))
        assert dict(zip(found.columns, found.samples.tolist(), strict=True)) == columns

    def test_a_channel_that_happens_to_rise_in_one_file_is_kept(self):
        rising = write("logs/a/0.csv", "Step,x\n1,5\n2,6\n3,4\n")
        write("logs/b/0.csv", "Step,x\n3,5\n1,6\n2,4\n")
        assert tm.datasets.load("logs")[0][0].tolist() == [[5, 6, 4], [1, 2, 3]]
        converted = recording.read(rising).converted(2, tm.Preprocess(columns=["step", "x"]))
        assert converted.samples.tolist() == [[1, 2, 3], [5, 6, 4]]

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("time,x\n0,1\n1,2\nTotal,3\n", "line 4: .* totals"),
            ("time,x\n0,1\n1,2\n,3\n", "line 4: .* totals"),
            ("x,y\n1,2\n3,4_0\n5,6\n", "line 3: expected a number, found '4_0'"),
            ("x;y\n1;2\n3;1.234,5\n", "line 3: '1.234,5' has both"),
        ],
    )
    def test_what_is_no_sample_is_refused(self, text, message):
        with pytest.raises(tm.FormatError, match=message):
            recording.read(write("log.csv", text))

    def test_sound_that_leads_to_a_bad_seek_prints_no_traceback(self, monkeypatch):
        monkeypatch.setattr("sys.unraisablehook", (printed := []).append)
        soundfile.write("cut.aiff", np.zeros(100), 8000)
        Path("cut.aiff").write_bytes(Path("cut.aiff").read_bytes()[:38])
        with pytest.raises(tm.FormatError, match=r"cut.aiff: damaged"):
            recording.read(Path("cut.aiff"))
        assert not printed


class TestExamples:
    @pytest.fixture
    def net(self):
        net = tm.CNN([tm.Linear(2)], (1, 6), max_batch=2, optimizer=tm.SGD(0.1), threads=1)
        tm.fit(net, self.table("label,a,b,c,d,e,f"), 1)
        return net

    def table(self, header):
        return tm.datasets.load(write("table.csv", f"{header}\nup,1,2,3,4,5,6\ndown,6,5,4,3,2,1\n"))

    @pytest.mark.parametrize(
        ("header", "first"),
        [("label,B,c,a,d,e,f", [3, 1, 2, 4, 5, 6]), ("label,s1,s2,s3,s4,s5,s6", [1, 2, 3, 4, 5, 6])],
    )
    def test_a_model_finds_its_samples_by_title(self, net, header, first):
        data = self.table(header)
        assert data.prepared_for(net).x[0, 0].tolist() == next(data._inputs_for(net, 2))[0, 0].tolist() == first
        by_table, by_array = (tm.predict(net, source)[0]["top"] for source in ("table.csv", np.float32([first] * 2)))
        assert by_table == by_array

    def test_a_rising_row_below_a_header_is_no_second_header(self):
        assert self.table("label,a,b,c,d,e,f").x[:, 0, 0].tolist() == [1, 6]

    def test_a_second_of_sound_in_each_row_beside_a_picture(self):
        picture("plot.png")
        data = tm.datasets.load(write("wide.tsv", "".join(label + "\t0.12500000" * 16_000 + "\n" for label in "aab")))
        assert data.x.shape == (3, 1, 16_000) and (data.x == 0.125).all()

    def test_a_column_that_is_missing_is_named(self, net):
        with pytest.raises(tm.FormatError, match=r"line 1: .* unknown column 'b'"):
            self.table("label,a,c,d,e,f,g").prepared_for(net)

    def test_shuffled_numbers_of_samples_are_no_data_but_a_temperature_is(self):
        data = tm.datasets.load(write("table.csv", "sample,label,T,a,b,c,d\n9,up,20.5,1,2,3,4\n2,down,19.5,4,3,2,1\n"))
        assert data.x[0, 0].tolist() == [20.5, 1, 2, 3, 4]


class TestLegends:
    def load(self, name, text):
        picture("images/0.png")
        picture("masks/0.png")
        write(name, text)
        return tm.datasets.load(".")

    @pytest.mark.parametrize(
        "text",
        [
            '"name","r","g","b"\n"sky","0","0","0"\n"car, red","128","0","0"\n',
            "sep=;\nLegend;;;\n Name ;Red;Green;Blue;\nsky;0;0;0;\n;;;\ncar, red;128.0;0;0;\n",
            "id\tb\tg\tr\tclass\n0\t0\t0\t0\tsky\n1\t0\t0\t128\tcar, red\n",
        ],
    )
    def test_a_table_from_a_spreadsheet(self, text):
        data = self.load("class_dict.csv", text)
        assert (data.classes, data._colours) == (["sky", "car, red"], ("#000000", "#800000"))

    @pytest.mark.parametrize(
        ("name", "text", "message"),
        [
            ("class_dict.csv", "name,r,g,b\nsky,0,0,0\ncar,n/a,0,0\n", "line 3: expected a class's name"),
            ("class_dict.csv", "name,r,g,b\nsky,0,0,0\ncar,128,0,0\nTotal,128,0,0\n", "line 4: .* #800000 too"),
            ("classes.txt", "sky #000000\ncar #80000\ntree #008000\n", "line 2: expected a class's name"),
            ("labelmap.txt", "sky:0,0,0::\ncar:256,0,0::\n", "line 2: .* from 0 to 255"),
        ],
    )
    def test_a_slip_does_not_lose_the_names(self, name, text, message):
        with pytest.raises(tm.FormatError, match=f"{name}, {message}"):
            self.load(name, text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "nc: 3\nnames: [cat dog, bird]\n", "its nc is 3, but it has 2 names"),
        ("data.yaml", "names:\n\t- cat\n", "line 2: not valid YAML"),
        ("data.yaml", 'names: ["\\UFFFFFFFF"]\n', "not valid YAML"),
        ("classes.txt", "c\0a\0t\0\n", "printable text"),
    ],
)
def test_yolos_names_with_a_slip(name, text, message):
    picture("images/0.png")
    write("labels/0.txt", "0 0.5 0.5 0.5 0.5\n")
    write(name, text)
    with pytest.raises(tm.FormatError, match=f"{name}.*{message}"):
        tm.datasets.load(".")


class TestCoco:
    def load(self, task, categories=((2, "cat"),), **annotation):
        picture("0.png")
        document = {
            "images": [{"id": 1, "file_name": "0.png"}],
            "categories": [{"id": key, "name": name} for key, name in categories],
            "annotations": [{"image_id": "1", "category_id": 2, "bbox": [0, 0, 2, 2]} | annotation],
        }
        return tm.datasets.load(write("coco.json", json.dumps(document)), task=task)

    def test_numbers_and_flags_as_text(self):
        data = self.load("detect", [("10", "dog"), ("2", " cat ")], iscrowd="false")
        assert data.classes == ["cat", "dog"]
        np.testing.assert_allclose(data[0][1], [[0, 1 / 4, 1 / 3, 1 / 2, 2 / 3]], 1e-6)

    def test_a_polygon_as_a_list_of_points(self):
        _, mask = self.load("segment", segmentation=[[1, 0], [3, 0], [3, 2], [1, 2]])[0]
        assert mask.tolist() == [[0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"categories": [(2, "cat"), (2, "dog")]}, "two categories have the id 2"),
            ({"segmentation": {"size": [4, 3], "counts": [4, 4, 4]}}, "its picture is turned"),
            ({"segmentation": {"counts": [4.5, 4.5, 4]}}, "do not cover"),
        ],
    )
    def test_what_would_be_misread_is_refused(self, changes, message):
        with pytest.raises(tm.FormatError, match=message):
            self.load("segment", **changes)

    def test_runs_give_the_mask_that_they_were_made_of(self):
        random = np.random.default_rng(0)
        for share in np.linspace(0, 1, 50):
            mask = random.random((3, 5)) < share
            runs = np.diff([0, *np.flatnonzero(np.diff([False, *mask.T.flat])), mask.size])
            drawn = Outlines("", (5, 3), [(1, checked_outline({"counts": runs.tolist()}, (5, 3)))]).drawn()
            np.testing.assert_array_equal(drawn, mask)
