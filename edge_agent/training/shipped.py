"""Rebuilds the shipped models from the public data, and measures their recipe on recordings that it has not seen."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from edge_agent.errors import InputError
from edge_agent.evaluation.cases import Case, load_cases
from edge_agent.evaluation.runner import models_for
from edge_agent.evaluation.study import Study
from edge_agent.inference.bundle import Models
from edge_agent.readings import CAMERA_KINDS, SCALAR_KINDS, Kind
from edge_agent.training import scalar
from edge_agent.training.labels import Examples
from edge_agent.training.learners import Progress, examples_of

# The sets whose licences let us ship what is fitted on them. Any other recording is only measured on.
TRAINING_SETS = ("nist-", "nazir-", "sb112-", "room-1", "maize-mill")
SCALAR_VERSION = 2


def _training_examples(cases: Sequence[Case], progress: Progress) -> list[Examples]:
    usable = [case for case in cases if case.name.startswith(TRAINING_SETS)]
    if not usable:
        raise InputError(f"no recording's name starts with {' or '.join(TRAINING_SETS)}: this is not the public data")
    real = examples_of(usable, progress)
    progress("simulating fires and nuisances")
    return real + scalar.simulated_examples()


def rebuild(data: Path, out: Path, kinds: Collection[Kind], progress: Progress) -> None:
    if scalars := [kind for kind in SCALAR_KINDS if kind in kinds]:
        examples = _training_examples(load_cases([data / "recordings"]), progress)
        for kind in scalars:
            model = scalar.train(kind, examples, out, SCALAR_VERSION)
            progress(f"fitted {kind}: balanced accuracy {model.manifest.performance} on rows of left-out recordings")
    if cameras := [kind for kind in CAMERA_KINDS if kind in kinds]:
        try:
            from edge_agent.training.cameras.rebuild import rebuild as rebuild_cameras

            rebuild_cameras(data, out, cameras)
        except ModuleNotFoundError as error:
            raise InputError(
                f"rebuilding a camera model needs {error.name}: pip install torch safetensors huggingface_hub"
            ) from None


def cross_validate(data: Path, keep_traces: bool, progress: Progress) -> Study:
    """Each recording is replayed with scalar models that were fitted without it."""
    cases = load_cases([data / "recordings"])
    examples = _training_examples(cases, progress)
    with tempfile.TemporaryDirectory(prefix="edge-agent-train-") as scratch:

        def fitted_without(case: Case) -> Models:
            others = [example for example in examples if example.group != case.name]
            models = dict(models_for(case))
            for kind in SCALAR_KINDS:
                if kind in models:
                    performance = models[kind].manifest.performance
                    models[kind] = scalar.write(kind, scalar.sample(others, kind), Path(scratch), 1, performance)
            return models

        return Study.run(cases, fitted_without, keep_traces, progress)
