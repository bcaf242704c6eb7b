"""Measures the camera models on the public pictures: python -m edge_agent.training.cameras.measure DATA [BUNDLE]"""

import io
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np
from PIL import Image

from edge_agent.config.sensor import Sensor
from edge_agent.inference.bundle import load_model, model_path
from edge_agent.inference.model import Model
from edge_agent.training.cameras.dataset import DatasetPicture, read_index
from edge_agent.training.cameras.rgb_examples import RgbExamples
from edge_agent.vision.frames import decode_frame
from edge_agent.vision.inputs import ask, frame_input


def flagged(model: Model, payloads: Iterable[bytes], unit: str | None = None) -> list[bool]:
    sensor = Sensor.model_validate({"id": "a", "zone": "a", "topic": "a", "kind": model.manifest.kind, "unit": unit})
    frames = (decode_frame(payload, sensor) for payload in payloads)
    return [ask(model, frame_input(frame, sensor, model.manifest.input.shape)).p_fire > 0.5 for frame in frames]


def _in_grey(picture: DatasetPicture) -> bytes:
    Image.open(picture.path).convert("L").save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _in_bits(picture: DatasetPicture, bits: int) -> bytes:
    """The picture stretched over all of a PNG's 8 or 16 bits, as automatic gain would."""
    values = np.asarray(Image.open(picture.path), np.float64)
    stretched = np.round((2**bits - 1) * (values - values.min()) / np.ptp(values))
    Image.fromarray(stretched.astype(f"uint{bits}")).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def _hottest_pixel(picture: DatasetPicture) -> tuple[float, bool]:
    """How far it stands above the median, in spreads of the scene, and whether it lies in a fire's box."""
    values = np.asarray(Image.open(picture.path), np.float64)
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
    y, x = (np.array(np.unravel_index(values.argmax(), values.shape)) + 0.5) / values.shape
    return (values.max() - middle) / (high - low), any(b[0] <= x <= b[2] and b[1] <= y <= b[3] for b in picture.boxes)


def _report(name: str, hits: list[bool]) -> None:
    click.echo(f"{sum(hits):4} of {len(hits):4}  {np.mean(hits):6.1%}  {name}")


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("bundle", nargs=-1, type=click.Path(path_type=Path))
def main(data: Path, bundle: tuple[Path, ...]) -> None:
    """Print how many pictures of each source are flagged. None of them was trained on."""
    rgb, ir = (load_model(model_path(kind, bundle), kind) for kind in ("rgb", "ir"))
    sets: dict[str, list[DatasetPicture]] = defaultdict(list)
    for picture in read_index(data / "rgb"):
        if not picture.fitted_on:
            sets[f"{picture.source}, {picture.label}"].append(picture)
    for name, pictures in sorted(sets.items()):
        _report(f"rgb: {name}", flagged(rgb, (picture.path.read_bytes() for picture in pictures)))
        _report(f"rgb: {name}, in greyscale", flagged(rgb, map(_in_grey, pictures)))
    examples = RgbExamples([picture for picture in read_index(data / "rgb") if picture.left_out], seed=0)
    for share in (0.005, 0.01, 0.02, 0.04):
        hits = [ask(rgb, examples.with_flame(share)).p_fire > 0.5 for _ in range(100)]
        _report(f"rgb: a flame pasted on {share:.1%} of the picture", hits)

    sets.clear()
    for picture in read_index(data / "ir"):
        if not picture.fitted_on:
            sets[picture.source].append(picture)
    _report("ir: flame3 in 0.1K", flagged(ir, (picture.path.read_bytes() for picture in sets["flame3"]), "0.1K"))
    for name, pictures in sets.items():
        _report(f"ir: {name} with no unit", flagged(ir, (picture.path.read_bytes() for picture in pictures)))
        for bits in (8, 16):
            _report(f"ir: {name} stretched to {bits} bits", flagged(ir, (_in_bits(p, bits) for p in pictures)))

    quiet = [_hottest_pixel(picture)[0] for picture in read_index(data / "ir") if picture.fitted_on]
    limit = float(np.quantile(quiet, 0.98))
    for name in ("flame-t", "hit-uav"):
        _report(f"hottest pixel over {limit:.1f} spreads: {name}", [_hottest_pixel(p)[0] > limit for p in sets[name]])
    _report("hottest pixel lies on the fire: flame-t", [_hottest_pixel(picture)[1] for picture in sets["flame-t"]])


if __name__ == "__main__":
    main()
