"""Compares GLVQ with sklvq's L-BFGS solver, and sensor shares with single-sensor accuracy.

    python benchmarks/glvq.py DATA/tables [--oracle .tools/oracles/bin/python]

sklvq needs an older scikit-learn, so it runs in a process of its own. Times are CPU seconds on one thread.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from edge_agent.analysis.glvq import GLVQ
from edge_agent.analysis.meta.sets import facial_sets, sports_table
from edge_agent.analysis.reader import read_table
from edge_agent.analysis.sensors import CLEAN, GlvqSettings, evaluate_sensors
from edge_agent.analysis.table import Scaler
from edge_agent.evaluation.folds import splits

SKLVQ = """
import json, sys, time, warnings
import numpy as np, sklvq
np.int = int  # sklvq still uses it for two classes
warnings.simplefilter("ignore")
data, (prototypes, settings) = np.load(sys.argv[1]), json.loads(sys.argv[2])
start = time.process_time()
model = sklvq.GLVQ(solver_type="lbfgs", prototype_n_per_class=prototypes, random_state=0, **settings)
model.fit(data["x"], data["y"])
print(json.dumps([time.process_time() - start, model.score(data["test_x"], data["test_y"])]))
"""
SKLVQ_SETTINGS = {
    "sklvq, defaults": {},
    "sklvq, swish": {"activation_type": "swish", "activation_params": {"beta": 2}},
    "sklvq, our steepness": {"activation_params": {"beta": 6}},
}


def fits(name, table, oracle):
    train, test = next(splits(table.labels, table.groups, 0))
    x = Scaler.fit(table.values[train])(table.values)
    for prototypes in 1, 3:
        start = time.process_time()
        model = GLVQ(prototypes, table.sensor_of, random_state=0).fit(x[train], table.labels[train])
        ours = time.process_time() - start
        print(f"{name}, {prototypes} per class: ours {model.score(x[test], table.labels[test]):.1%} in {ours:.3f} s")
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, x=x[train], y=table.labels[train], test_x=x[test], test_y=table.labels[test])
            for label, settings in SKLVQ_SETTINGS.items():
                command = [oracle, "-c", SKLVQ, file.name, json.dumps([prototypes, settings])]
                seconds, accuracy = json.loads(subprocess.check_output(command))
                print(f"    {label:22}{accuracy:.1%} in {seconds:.3f} s, {seconds / ours:.1f}× ours", flush=True)


def ranking(name, table):
    noise = np.random.default_rng(0).normal(size=(len(table.labels), 8))
    table = replace(
        table,
        values=np.hstack([table.values, noise]),
        sensor_of=(*table.sensor_of, *["noise"] * 8),
        features=(*table.features, *map(str, range(8))),
    )
    found = evaluate_sensors(table, GlvqSettings())
    real = [sensor for sensor in found.contribution if sensor != "noise"]
    alone = [found.alone[sensor].accuracy[CLEAN] for sensor in real]
    rho = spearmanr([found.contribution[sensor] for sensor in real], alone)[0]
    print(f"{name}: Spearman {rho:.2f}; together {found.accuracy:.1%}; alone {min(alone):.1%} to {max(alone):.1%}")
    print(f"    noise gets {found.contribution['noise']:.1%} ({found.unscreened['noise']:.2%} before screening)")
    print("    " + ", ".join(f"{s} {found.contribution[s]:.0%} ({a:.0%})" for s, a in zip(real, alone, strict=True)))
    print(f"    {len(found.removable)} removable, leaving {found.accuracy_without:.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--oracle", default=".tools/oracles/bin/python")
    parser.add_argument("--only", choices=["fits", "ranking"])
    arguments = parser.parse_args()
    facial = {derived.name: derived.table for derived in facial_sets(arguments.tables / "facial-expressions.npz")}
    tables = {
        "gas": read_table(arguments.tables / "gas-month36.csv.gz"),
        "daily sports": sports_table(arguments.tables / "daily-sports.npz"),
        "facial (topicsV2)": facial["topicsV2"],
    }
    for name, table in tables.items():
        if arguments.only != "ranking":
            fits(name, table, arguments.oracle)
        if arguments.only != "fits":
            ranking(name, table)
