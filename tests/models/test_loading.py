import hashlib
import json
import shutil

import onnx
import pytest
from onnx import TensorProto, helper
from support.rooms import analog

from edge_agent.config.site import parse_site
from edge_agent.errors import InputError
from edge_agent.inference.bundle import SHIPPED, load_model, load_models
from edge_agent.inference.features import FEATURES
from edge_agent.readings import KINDS


@pytest.fixture
def bundle(tmp_path):
    for suffix in ("onnx", "json"):
        shutil.copy(SHIPPED / f"smoke.{suffix}", tmp_path)
    return tmp_path


def load(bundle):
    return load_models(parse_site({"site": "a", "models": str(bundle), "sensor": [analog("smoke"), analog("gas")]}))


def edit_manifest(bundle, **keys):
    (bundle / "smoke.json").write_text(json.dumps(json.loads((bundle / "smoke.json").read_text()) | keys))


def replace_model(bundle, content):
    (bundle / "smoke.onnx").write_bytes(content)
    edit_manifest(bundle, sha256=hashlib.sha256(content).hexdigest())


@pytest.mark.parametrize("kind", KINDS)
def test_each_shipped_model_passes_its_checks_and_has_a_card(kind):
    assert load_model(SHIPPED / f"{kind}.onnx", kind).manifest.kind == kind
    assert (SHIPPED / f"{kind}.md").read_text()


def test_the_shipped_models_are_under_thirty_megabytes():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 30e6


def test_only_the_kinds_in_use_are_loaded_and_a_bundle_goes_first(bundle):
    names = {kind: model.name for kind, model in load(bundle).items()}
    assert names == {"smoke": str(bundle / "smoke.onnx"), "gas": str(SHIPPED / "gas.onnx")}


def raw_scores():
    """A model that gives margins in place of probabilities, as some SVM exports do."""
    margins = helper.make_tensor("margins", TensorProto.FLOAT, [1, 2], [1.27, -1.27])
    graph = helper.make_graph(
        [helper.make_node("Constant", [], ["probabilities"], value=margins)],
        "raw",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, len(FEATURES)])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, 2])],
    )
    return helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.OperatorSetIdProto(version=17)]
    ).SerializeToString()


def one_at_a_time():
    """PyTorch exports a model with a fixed batch size unless it is told otherwise."""
    model = onnx.load(SHIPPED / "smoke.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda bundle: (bundle / "smoke.onnx").write_bytes(b"cut"), "SHA-256"),
        (lambda bundle: (bundle / "smoke.json").unlink(), "No such file"),
        (lambda bundle: (bundle / "smoke.json").write_text("{"), "bad manifest"),
        (lambda bundle: replace_model(bundle, b"not a model"), "cannot run it"),
        (lambda bundle: replace_model(bundle, raw_scores()), "not class probabilities"),
        (lambda bundle: replace_model(bundle, one_at_a_time()), "batch of any size"),
        (lambda bundle: replace_model(bundle, (SHIPPED / "gas.onnx").read_bytes()), "test vector 1"),
        (lambda bundle: edit_manifest(bundle, test_vectors=[]), "no test vector"),
        (lambda bundle: edit_manifest(bundle, kind="gas"), "a gas model"),
        (
            lambda bundle: edit_manifest(bundle, input={"name": "features", "shape": [len(FEATURES)]}),
            "takes the features",
        ),
    ],
)
def test_a_damaged_model_is_refused_by_name(bundle, damage, cause):
    damage(bundle)
    with pytest.raises(InputError, match=rf"smoke\.onnx refused: .*{cause}"):
        load(bundle)
