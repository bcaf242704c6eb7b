"""Simulated tables, and the commands that analyse them."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edge_agent.analysis.table import FeatureTable
from edge_agent.cli.main import cli

ORACLES = Path(__file__).parents[2] / ".tools/oracles/bin/python"


def simulated_table(rows=240, classes=2, seed=0, groups=None, **sensors):
    """Each sensor is (how far its classes lie apart in standard deviations, its number of features)."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % classes
    sensors = sensors or {"strong": (2.5, 2), "weak": (1.0, 2), "noise": (0, 2)}
    blocks = [
        rng.normal(size=(rows, width)) + apart * (labels[:, None] == np.arange(width) % classes)
        for apart, width in sensors.values()
    ]
    columns = [f"{name}.f{number}" for name, (_, width) in sensors.items() for number in range(width)]
    return FeatureTable.of(np.hstack(blocks), columns, labels, groups and np.arange(rows) * groups // rows)


def write_table(path, table):
    lines = [",".join([*table.columns, "label"])]
    for row, label in zip(table.values.tolist(), table.labels, strict=True):
        lines.append(",".join([*(f"{value:.4f}" for value in row), table.classes[label]]))
    path.write_text("\n".join(lines) + "\n")
    return path


def run(*arguments):
    return CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)


def answer(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def ask_oracle(script, folder, **arrays):
    """Runs `script` where pusion and sklvq are installed. It sees `given`, and fills the dictionary `found`."""
    if not ORACLES.exists():
        pytest.skip("docs/combiners.md says how to install pusion and sklvq")
    np.savez(folder / "given.npz", **arrays)
    start = "import sys, types, numpy as np; sys.modules['torchmetrics'] = types.ModuleType('torchmetrics')"
    lines = [start, "given, found = np.load('given.npz'), {}", script, "np.savez('found.npz', **found)"]
    subprocess.run([ORACLES, "-c", "\n".join(lines)], cwd=folder, check=True)
    return dict(np.load(folder / "found.npz"))
