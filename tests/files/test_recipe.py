import pytest

import pytiml as tm
from pytiml._files.recipe import read_recipe

TEXT = """\
input_shape = [1, 8, 8]
classes = ["früh", "spät"]
layers = [
  { type = "Conv", channels = 4, kernel_size = [3, 1], name = "stem" },
  { type = "ConvSum", terms = [{ type = "Conv", channels = 4, kernel_size = 1 }] },
  { type = "Add", inputs = ["stem", "convsum1"] },
  { type = "Linear", features = 2 },
]

[training]
epochs = 5
batch_size = 8
optimizer = { type = "SGD", lr = { type = "Cosine", lr = 0.1 }, momentum = 0.9 }
loss = { type = "CrossEntropy", label_smoothing = 0.1 }
levels = { stem = "INFER" }
"""
LAYERS = [
    tm.Conv(4, (3, 1), name="stem"),
    tm.ConvSum([tm.Conv(4, 1)], name="convsum1"),
    tm.Add(inputs=["stem", "convsum1"], name="add1"),
    tm.Linear(2, name="linear1"),
]


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (tmp_path / "net.toml").write_bytes(data)
        return read_recipe(tmp_path / "net.toml")

    return read_bytes


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace('"Conv"', "'conv'").replace("  ", "\t").rstrip().encode(),
    ],
    ids=["clean", "byte-order mark", "CRLF", "typed loosely"],
)
def test_a_description_gives_its_layers_and_settings(read, saved):
    recipe = read(saved)
    assert (recipe.graph.layers, recipe.graph.input.public, recipe.epochs) == (LAYERS, (1, 8, 8), 5)
    assert recipe.options == {
        "max_batch": 8,
        "classes": ["früh", "spät"],
        "optimizer": tm.SGD(tm.Cosine(0.1), 0.9),
        "loss": tm.CrossEntropy(label_smoothing=0.1),
        "levels": {"stem": "INFER"},
    }


def test_layers_may_be_an_array_of_tables(read):
    recipe = read(b'input_shape = [3]\n[[layers]]\ntype = "Linear"\nfeatures = 2\n[[layers]]\ntype = "ReLU"\n')
    assert recipe.graph.layers == [tm.Linear(2, name="linear1"), tm.ReLU(name="relu1")]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("classes", "clases", "unknown key 'clases'; did you mean 'classes'"),
        ("features", "feature", "layer 4: Linear: unknown key 'feature'; did you mean 'features'"),
        (", features = 2", "", "layer 4: Linear: the key 'features' is missing"),
        ('"Linear"', '"Dense"', "layer 4: unknown type 'Dense'"),
        ('type = "Linear", ', "", "layer 4: expected a table with a `type`"),
        ("kernel_size = 1", "kernel = 1", "layer 2: ConvSum: Conv: unknown key 'kernel'"),
        ("features = 2", 'features = "2"', "features must be a whole number, got '2'"),
        ("epochs", "epoch", r"\[training\]: unknown key 'epoch'"),
        ("epochs = 5", "epochs = 0", "epochs must be at least 1"),
        ("momentum", "momentun", "optimizer: SGD: unknown key 'momentun'"),
        ('"INFER"', '"frozen"', "levels must be .* Level"),
        ("[training]", "", r"'epochs' belongs under \[training\]"),
        ("epochs = 5", "dtype = 'float64'", "'dtype' belongs above the first"),
        ("input_shape = [1, 8, 8]", "", "'input_shape' is missing"),
        ("[1, 8, 8]", "[1, 2, 8]", "stem: .* 2 rows"),
        ("lr = 0.1", "lr = 0,1", "not valid TOML.*line 13"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, right, wrong, message):
    with pytest.raises((ValueError, TypeError), match=f"net.toml: .*{message}"):
        read(TEXT.replace(right, wrong).encode())


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_remedy(read, encoding):
    with pytest.raises(tm.FormatError, match="must be saved as UTF-8"):
        read(TEXT.encode(encoding))
