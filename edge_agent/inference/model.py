"""An ONNX model and its manifest. A model is used only once it has passed the checks here."""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from edge_agent.config.base import Section, Share, explain
from edge_agent.errors import InputError
from edge_agent.readings import CAMERA_KINDS, SCALAR_KINDS, Kind

CPU = ("CPUExecutionProvider",)
# By SHA-256. A replay of many recordings loads the same models for each, and opening a session is most of that.
_scalar_sessions: WeakValueDictionary[str, onnxruntime.InferenceSession] = WeakValueDictionary()


class Input(Section):
    name: str
    dtype: Literal["float32", "uint8"] = "float32"
    shape: list[int]  # of one example: the batch axis is left out
    features: list[str] = Field(default_factory=list)  # what each column or channel means

    def batch_of(self, values: Sequence[float]) -> NDArray[Any]:
        """One example, with `values` repeated to fill it, so that a picture's test vector stays short."""
        return np.resize(np.array(values, self.dtype), (1, *self.shape))


class Vector(Section):
    input: list[float] = Field(min_length=1)
    probabilities: list[Share]


class Manifest(Section):
    format: Literal[1] = 1
    kind: Kind | Literal["zone"]
    version: int = Field(ge=1)
    description: str
    sha256: str
    input: Input
    output: str = "probabilities"
    classes: list[Literal["no_fire", "fire", "reject"]] = Field(default=["no_fire", "fire"])
    performance: Share  # balanced accuracy on left-out data: one factor of a faulty sensor's weight
    tolerance: float = Field(default=1e-3, gt=0, le=0.1)
    test_vectors: list[Vector]


class Model:
    """A checked model. `name` is what error messages call it."""

    def __init__(self, onnx: bytes, manifest: Manifest, name: str, providers: Sequence[str] = CPU) -> None:
        self.manifest, self.name, self.providers = manifest, name, tuple(providers)
        if hashlib.sha256(onnx).hexdigest() != manifest.sha256:
            raise self._refusal("its SHA-256 is not the one in its manifest, so the file is corrupt or was replaced")
        if "fire" not in manifest.classes:
            raise self._refusal("its manifest has no class named fire")
        self._fire = manifest.classes.index("fire")
        self._reject = manifest.classes.index("reject") if "reject" in manifest.classes else None
        try:
            if manifest.kind in CAMERA_KINDS:
                self._session = open_session(onnx, providers, arena=True)
            else:
                self._session = _scalar_sessions.get(manifest.sha256) or open_session(onnx)
                _scalar_sessions[manifest.sha256] = self._session
            answers = [self.probabilities(manifest.input.batch_of(v.input))[0] for v in manifest.test_vectors]
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise self._refusal(f"ONNX Runtime cannot run it: {error}") from None
        self._check(answers)
        if manifest.kind not in CAMERA_KINDS and not self._takes_batches():
            raise self._refusal("it must answer a batch of any size, so export it with a dynamic first axis")

    @classmethod
    def load(cls, path: Path, providers: Sequence[str] = CPU) -> "Model":
        """Load `path` with the manifest beside it, which has the same name ending in .json."""
        try:
            manifest = Manifest.model_validate_json(path.with_suffix(".json").read_bytes())
            onnx = path.read_bytes()
        except OSError as error:
            raise InputError(f"model {path} refused: {error.filename}: {error.strerror}") from None
        except ValidationError as error:
            raise InputError(f"model {path} refused: bad manifest: {'; '.join(explain(error))}") from None
        return cls(onnx, manifest, str(path), providers)

    @property
    def outputs(self) -> set[str]:
        return {output.name for output in self._session.get_outputs()}

    def run(self, batch: NDArray[Any], outputs: Sequence[str]) -> list[NDArray[Any]]:
        results: list[NDArray[Any]] = self._session.run(outputs, {self.manifest.input.name: batch})
        return results

    def probabilities(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """Shape (examples, classes). A scalar model passes over the features that are newer than itself."""
        if self.manifest.kind in SCALAR_KINDS:
            batch = batch[:, : self.manifest.input.shape[0]]
        return self.run(batch, [self.manifest.output])[0]

    def p_fire(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """One probability per example, or NaN where the model rejects it, which the engine takes as ignorance."""
        probabilities = self.probabilities(batch)
        fire = probabilities[:, self._fire]
        return fire if self._reject is None else np.where(probabilities[:, self._reject] > 0.5, np.nan, fire)

    def _check(self, answers: list[NDArray[np.float32]]) -> None:
        manifest = self.manifest
        if not answers:
            raise self._refusal("its manifest has no test vector")
        for number, (vector, answer) in enumerate(zip(manifest.test_vectors, answers, strict=True), 1):
            if not _are_probabilities(answer, len(manifest.classes)):
                raise self._refusal(f"test vector {number} gives {answer.tolist()}, which are not class probabilities")
            expected = np.array(vector.probabilities)
            if expected.shape != answer.shape or not np.allclose(answer, expected, rtol=0, atol=manifest.tolerance):
                raise self._refusal(f"test vector {number} gives {answer.tolist()}, not {vector.probabilities}")

    def _takes_batches(self) -> bool:
        example = self.manifest.input.batch_of(self.manifest.test_vectors[0].input)
        try:
            return len(self.probabilities(example.repeat(2, axis=0))) == 2
        except Exception:
            return False

    def _refusal(self, why: str) -> InputError:
        return InputError(f"model {self.name} refused: {why}")


def _are_probabilities(answer: NDArray[np.float32], classes: int) -> bool:
    return answer.shape == (classes,) and answer.min() >= -1e-5 and math.isclose(answer.sum(), 1, abs_tol=1e-3)


def open_session(onnx: bytes, providers: Sequence[str] = CPU, arena: bool = False) -> onnxruntime.InferenceSession:
    """An `arena` keeps a run's memory for the next, which pays for a model of pictures."""
    options = onnxruntime.SessionOptions()
    # One thread and no spinning: the models are small, and an idle gateway must stay idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = arena
    options.log_severity_level = 4  # its errors reach us as exceptions
    return onnxruntime.InferenceSession(onnx, options, providers=list(providers))


def write_model(path: Path, onnx: bytes, examples: Sequence[Sequence[float]], **keys: Any) -> Model:
    """Write a model and its manifest, with `examples` as test vectors. `keys` are the manifest's other keys."""
    manifest = Manifest(sha256=hashlib.sha256(onnx).hexdigest(), test_vectors=[], **keys)
    session = open_session(onnx)
    for example in examples:
        answer = session.run([manifest.output], {manifest.input.name: manifest.input.batch_of(example)})[0][0]
        rounded = [round(float(p), 6) + 0.0 for p in answer.clip(0, 1)]
        manifest.test_vectors.append(Vector(input=list(example), probabilities=rounded))
    model = Model(onnx, manifest, str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(onnx)
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in manifest.model_dump().items())
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return model


def write_revision(
    path: Path, onnx: bytes, current: Model, more_examples: Sequence[Sequence[float]] = (), **changes: Any
) -> Model:
    """Write a model that was made from `current`, with its test inputs, and its manifest but for `changes`."""
    keys = current.manifest.model_dump(exclude={"sha256", "test_vectors"}) | changes
    examples = [*(vector.input for vector in current.manifest.test_vectors), *more_examples]
    return write_model(path, onnx, examples, **keys)
