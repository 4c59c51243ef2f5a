"""A model's file is data. Each file here would leave a marker, if its code were run."""

import io
import json
import pickle
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

import ongrain

torch = pytest.importorskip("torch")
nn = torch.nn

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


class Varied(nn.Module):
    """Has each kind of thing that an honest file holds."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict({"a-b c": nn.Linear(4, 3)})
        self.tied = nn.Parameter(self.parts["a-b c"].weight.detach().t()[1:])
        self.register_buffer("steps", torch.arange(3, dtype=torch.int16), persistent=False)
        self.register_buffer("none", torch.ones(0, 3))
        self.scale = torch.rand(3).bfloat16()

    def forward(self, x, *, how):
        y = nn.functional.gelu(self.parts["a-b c"](x), approximate=how) * self.scale + self.steps
        with torch.no_grad():
            y = torch.einsum("ij,kj->ik", torch.cat([y, self.none]), self.tied)
        y = torch.cond(x.sum() > 0, lambda z: z.sin(), lambda z: z.clamp(-torch.inf, 1), [y])
        return {"y": y.reshape(x.shape[0] // 2, -1), "more": [x.flatten()[1:] * 2]}


@pytest.fixture(scope="module")
def honest():
    model, sizes = Varied(), {"x": {0: 2 * torch.export.Dim("half", max=8)}, "how": None}
    program = torch.export.export(model, (torch.ones(6, 4),), {"how": "tanh"}, dynamic_shapes=sizes)
    torch.export.save(program, file := io.BytesIO())
    with ZipFile(file) as archive:
        return model, {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


class Touch:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


class File:
    def __init__(self, model, records, folder):
        self.model, self.folder, self.marker = model, folder, folder / "marker"
        self.records = records | {name: json.loads(records[name]) for name in (GRAPH, WEIGHTS)}
        self.module = self.records[GRAPH]["graph_module"]
        self.graph = self.module["graph"]
        self.code = f"open({str(self.marker)!r}, 'w').close()"
        torch.save(Touch(self.marker), pickled := io.BytesIO())
        self.pickled = pickled.getvalue()

    def write(self, name="model.pt2"):
        with ZipFile(self.folder / name, "w") as archive:
            for record, data in self.records.items():
                archive.writestr(f"m/{record}", data if type(data) is bytes else json.dumps(data))
        return self.folder / name

    def rename(self, old, new):
        for name in GRAPH, WEIGHTS:
            text = json.dumps(self.records[name])
            assert name != GRAPH or json.dumps(old) in text
            self.records[name] = json.loads(text.replace(json.dumps(old), json.dumps(new)))

    def check(self):
        x = torch.randn(8, 4)
        found = ongrain.compile(self.write(), "cpu", [x])(x)
        expected = self.model(x, how="tanh")
        torch.testing.assert_close(found, (expected["y"], *expected["more"]))


@pytest.fixture
def file(honest, tmp_path):
    yield (file := File(*honest, tmp_path))
    assert not file.marker.exists()


def test_what_a_compile_does_not_need_is_not_read(file, monkeypatch):
    (file.folder / "marking.py").write_text(file.code)
    monkeypatch.syspath_prepend(file.folder)
    context = {"default_factory_module": "marking", "default_factory_name": "x", "dict_context": []}
    nest = {"type": "collections.defaultdict", "context": context, "children_spec": []}
    signature = file.module["module_call_graph"][0]["signature"]
    signature |= {"out_spec": json.dumps([1, nest]), "forward_arg_names": [f"x={file.code}"]}
    file.records[GRAPH]["guards_code"] = [f"{file.code} is None"]
    file.records["data/sample_inputs/model.pt"] = file.pickled
    file.records["data/aotinductor/model/model.so"] = b"no library"
    file.check()
    assert "marking" not in sys.modules


@pytest.mark.parametrize("name", ["model.onnx", "model.mlir", "model.pt", "model", None])
def test_only_a_file_named_as_pytorchs_is_read(file, name):
    file.records["data/sample_inputs/model.pt"] = file.pickled
    with pytest.raises(ongrain.CompileError, match=r"(?s)not named as one.*ends in \.pt2"):
        ongrain.compile(file.write(name) if name else file.write().read_bytes())


def pickled_weight(file):
    entry = file.records[WEIGHTS]["config"]["tied"]
    entry |= {"use_pickle": True, "path_name": "weight_9"}
    file.records["data/weights/weight_9"] = file.pickled


def pickled_constant(file):
    entry = {"use_pickle": True, "path_name": "opaque_obj_0", "is_param": False}
    file.records["data/constants/model_constants_config.json"] = {"config": {"thing": entry}}
    file.records["data/constants/opaque_obj_0"] = pickle.dumps(Touch(file.marker))


def size(template):
    def change(file):
        first = file.graph["tensor_values"]["x"]["sizes"][0]
        first["as_expr"]["expr_str"] = template.format(file.code)

    return change


def call(target):
    return lambda file: file.rename("torch.ops.aten.gelu.default", target)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pickled_weight, "a pickled object, 'tied'"),
        (pickled_constant, "a pickled object, 'thing'"),
        (lambda file: file.records.update({"data/weights/model.pt": file.pickled}), "pickled"),
        (size("{} or 6"), "the size"),
        (size("Max({!r}, 6)"), "the size"),
        (size("Symbol('s0').name"), "the size"),
        (lambda file: file.rename("x", f"x={file.code}"), "the name"),
        (lambda file: file.rename("true_graph_0", f'a") or {file.code} or ("'), "the name"),
        (lambda file: file.rename("tied", f'a", {file.code}) or ("'), "the text"),
        (lambda file: file.rename("tanh", f"' or {file.code} or '"), "the text"),
        (call("torch.os.mkdir"), "a call of torch.os.mkdir"),
        (call("torch.ops.aten.save.default"), "a call of"),
        (call("torch.ops.aten.from_file.default"), "a call of"),
        (call("torch.ops.debugprims.load_tensor.default"), "a call of"),
    ],
)
def test_code_is_refused(file, change, cause):
    change(file)
    with pytest.raises(ongrain.CompileError, match=f"(?s)model.pt2 has {cause}.*if you trust"):
        file.check()


@pytest.mark.parametrize("rows", [7, 18])
def test_a_derived_size_keeps_its_meaning(file, rows):
    with pytest.raises(ongrain.CompileError, match="was exported for"):
        ongrain.compile(file.write(), "cpu", [torch.ones(rows, 4)])


def test_a_damaged_file(file):
    file.records["data/weights/weight_0"] = b"1234"
    with pytest.raises(ongrain.CompileError, match=r"model\.pt2 is no \.pt2 file"):
        file.check()
    torch.save(file.model.state_dict(), file.write())
    with pytest.raises(ongrain.CompileError, match=r"it has no models/model\.json"):
        ongrain.compile(file.folder / "model.pt2")
