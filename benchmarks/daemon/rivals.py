"""The rivals in Python, each a process: rivals.py sklearn|onnx|nothing PORT FOLDER.

Each answers a message on plant/count with the number of readings that it has handled.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho

KINDS = ("smoke", "gas", "flame")


def train(folder):
    """A forest of 100 trees, an SVM and a tree, on simulated level, smoothed level and slope."""
    from skl2onnx import to_onnx
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC
    from sklearn.tree import DecisionTreeClassifier

    warnings.simplefilter("ignore", FutureWarning)  # skl2onnx reads attributes that scikit-learn is retiring
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    features = (rng.normal(0, 0.25, (2000, 3)) + labels[:, None] * [0.8, 0.7, 0.1]).astype(np.float32)
    models = (
        RandomForestClassifier(100, max_depth=8, random_state=0),
        make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(), ensemble=False)),
        DecisionTreeClassifier(max_depth=6, random_state=0),
    )
    for kind, model in zip(KINDS, models, strict=True):
        model.fit(features, labels)
        (folder / f"{kind}.pickle").write_bytes(pickle.dumps(model))
        (folder / f"{kind}.onnx").write_bytes(
            to_onnx(model, features[:1], options={"zipmap": False}).SerializeToString()
        )


def sklearn_model(path):
    return pickle.loads(path.with_suffix(".pickle").read_bytes()).predict_proba


def onnx_model(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"), options)
    return lambda features: session.run(["probabilities"], {"X": features})[0]


def belief(scores):
    """Masses, weights from Hellinger distance and Deng entropy, and Dempster's rule, for one zone."""
    masses = np.empty((len(scores), 3))
    masses[:, 0], masses[:, 1] = 0.9 * scores, 0.45 * (1 - scores)
    masses[:, 2] = 1 - masses[:, 0] - masses[:, 1]
    roots = np.sqrt(masses)
    distance = np.sqrt(((roots[:, None] - roots) ** 2).sum(2) / 2).sum(1) / (len(scores) - 1)
    entropy = -(masses * np.log2(masses / (1, 1, 3) + 1e-12)).sum(1)
    weights = 1 / (1 + 0.5 * distance + 0.25 * entropy)
    fire, quiet = masses[:, :2].T * (weights / weights.max())
    not_quiet, not_fire, unknown = (1 - quiet).prod(), (1 - fire).prod(), (1 - fire - quiet).prod()
    return (not_quiet - unknown) / (not_quiet + not_fire - unknown)


def per_message(models):
    smoothed, zones = {}, {}

    def handle(client, message):
        zone, kind = message.topic.split("-")
        level = (json.loads(message.payload)["value"] - 1) / 9
        mean = smoothed[message.topic] = 0.8 * smoothed.get(message.topic, level) + 0.2 * level
        if (scores := zones.get(zone)) is None:
            scores = zones[zone] = np.zeros(len(KINDS))
        score = models[kind](np.array([[level, mean, level - mean]], np.float32))[0, 1]
        scores[KINDS.index(kind)] = (scores[KINDS.index(kind)] + score) / 2
        if belief(scores) > 0.8:
            client.publish("rival/alert", zone)

    return handle


def main(name, port, folder):
    load = {"sklearn": sklearn_model, "onnx": onnx_model}.get(name)
    handle = load and per_message({kind: load(Path(folder, kind)) for kind in KINDS})
    count = 0

    def on_message(client, _data, message):
        nonlocal count
        if not message.payload:
            client.publish("rival/count", count)
            return
        count += 1
        if handle:
            handle(client, message)

    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = on_message
    client.connect("127.0.0.1", int(port), keepalive=3600)
    client.subscribe("plant/#")
    client.loop_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
