"""What `import pytiml` loads, what it leaves for later, and what it says when an extra is missing."""

import inspect
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from samples import SHAPE, batch, plain, run_python, trainer

import pytiml as tm
from pytiml._cli import main

# Each of these would add milliseconds to the time until the first prediction.
SLOW = {
    *("dataclasses", "difflib", "gzip", "hashlib", "numpy.random", "numpy.typing", "pathlib", "shutil", "signal"),
    *("tempfile", "tomllib", "tqdm", "zipfile"),
}
EXTRAS = {"PIL", "huggingface_hub", "matplotlib", "mpi4py", "onnx"}
NOT_FOR_PREDICTING = {
    "pytiml._training",
    "pytiml._runtime.state",
    "pytiml._data",
    "pytiml._onnx",
    "pytiml.datasets",
    "pytiml.models",
}


def test_loading_and_predicting_import_nothing_slow(tmp_path):
    trainer(plain).save(tmp_path / "net")
    script = """
        import sys
        import numpy as np
        before = set(sys.modules)
        import pytiml as tm
        tm.load(sys.argv[1]).predict(np.ones((1, 3, 8, 8)))
        tm.CNN([tm.Conv(2, 3)], (3, 8, 8))
        print(*set(sys.modules) - before)
    """
    imported = run_python(script, tmp_path / "net").split()
    assert "pytiml._api.network" in imported
    assert [name for name in SLOW | NOT_FOR_PREDICTING if not find_spec(name)] == []  # or a rename would hide it
    assert set(imported) & (SLOW | EXTRAS | NOT_FOR_PREDICTING) == set()


def test_a_file_brings_only_the_kinds_that_it_holds(tmp_path):
    tm.CNN([tm.Conv(2, 3), tm.Upsample(2)], (3, 8, 8)).save(tmp_path / "net")
    imported = run_python("import sys, pytiml; pytiml.load(sys.argv[1]); print(*sys.modules)", tmp_path / "net").split()
    assert set(imported) & {f"pytiml.{name}" for name in tm._NAMES_BY_MODULE} == {"pytiml._layers.resize"}


def test_openmp_is_not_loaded_before_the_first_network():
    script = """
        import sys, pytiml as tm
        loaded = ["pytiml._compiled.executor" in sys.modules]
        tm.CNN([tm.ReLU()], (1,))
        print(*loaded, "pytiml._compiled.executor" in sys.modules)
    """
    assert run_python(script) == "False True"


def test_every_public_name_is_there_and_no_other():
    assert all(hasattr(tm, name) for name in tm.__all__)
    assert set(tm.__all__) <= set(dir(tm))
    assert {name for name in vars(tm) if not name.startswith("_")} - set(tm.__all__) == {"TYPE_CHECKING"}
    assert not hasattr(tm, "learn")


def test_a_description_shows_and_enforces_its_signature():
    parameters = ["features", "bias", "init", "axis", "transposed", "name", "inputs", "shares", "int8"]
    assert list(inspect.signature(tm.Linear).parameters) == parameters
    for call, message in [
        (lambda: tm.Conv(4), "Conv: missing .* 'kernel_size'"),
        (lambda: tm.ReLU("first"), "ReLU: too many"),
        (lambda: tm.Linear(4, features=4), "Linear: multiple values .* 'features'"),
        (lambda: tm.Linear(4, biases=False), "Linear: .* unexpected .* 'biases'"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


@pytest.fixture
def no_extras(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [*EXTRAS, *(name for name in sys.modules if name.partition(".")[0] in EXTRAS)]:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize(
    ("use", "package"),
    [
        (lambda: tm.from_onnx("net.onnx"), "onnx"),
        (lambda: tm.to_onnx(trainer(), "net.onnx"), "onnx"),
        (lambda: trainer().prepare(np.zeros((20, 20, 3), "u1")), "pillow"),
        (lambda: tm.models.resnet18("timm/resnet18.a1_in1k"), "huggingface_hub"),
    ],
)
def test_a_missing_extra_is_reported_with_the_command_that_installs_it(use, package, no_extras):
    with pytest.raises(ImportError, match=f"pip install {package}$"):
        use()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("state net.safetensors --input x.npy --plot a.png", "matplotlib, the `plot` extra: pip install matplotlib"),
        ("train net.safetensors data.npz -o out --mpi", "mpi4py, the `mpi` extra: pip install mpi4py"),
    ],
)
def test_the_command_line_reports_a_missing_extra_in_one_line(command, message, no_extras, capsys):
    (x, y), net = batch(1), tm.CNN(plain(), SHAPE)
    net.save("net.safetensors")
    np.save("x.npy", x)
    np.savez("data.npz", x=x, y=y)
    assert main(command.split()) == 2
    assert capsys.readouterr().err == f"pytiml: error: this needs {message}\n"


def test_a_checkout_that_is_not_built_says_so(tmp_path):
    shutil.copytree(tm.__path__[0], tmp_path / "pytiml", ignore=shutil.ignore_patterns("*.so"))
    failed = subprocess.run([sys.executable, "-ESc", "import pytiml"], cwd=tmp_path, capture_output=True, text=True)
    assert failed.stderr.count("Traceback") == 1
    assert "not built for this Python: run `pip install .`" in failed.stderr


def test_a_command_does_not_import_the_others():
    script = """
        import sys
        from pytiml._cli import main

        main(["info", "lenet"])
        print(*(name for name in sys.modules if name.startswith("pytiml._cli.commands.")))
    """
    assert run_python(script).splitlines()[-1] == "pytiml._cli.commands.info"
