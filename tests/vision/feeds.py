"""Cameras, and what they are shown."""

import io
from functools import cache

import numpy as np
from PIL import Image

from edge_agent.config.sensor import Sensor
from edge_agent.evaluation.simulation.frames import flame, plant_room
from edge_agent.inference.bundle import load_model, model_path
from edge_agent.vision.camera import Camera

SIZE = (256, 192)


def sensor(kind, **keys):
    return Sensor(id="cam", zone="bay", kind=kind, topic="cam", **keys)


@cache
def shipped(kind):
    return load_model(model_path(kind), kind)


def camera(kind, **keys):
    return Camera(sensor(kind, **keys), shipped(kind))


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def room(*flames):
    """The plant room with flames, each (left, height, seed). One whose seed never changes is a poster."""
    image = plant_room().resize(SIZE)
    for left, height, seed in flames:
        sprite = flame(60, 80, np.random.default_rng(seed)).resize((round(0.75 * height), round(height)))
        image.paste(sprite, (left, 160 - sprite.height), sprite)
    return image


def filmed(image, seed, gain=1.0):
    noise = np.random.default_rng(seed).integers(-4, 5, (image.height, image.width, 1))
    return encoded((gain * np.asarray(image) + noise).clip(0, 255).astype(np.uint8), quality=85)


def watch(cam, pictures, start=0, step=10, calm=True):
    """Scores `pictures`, each with fresh sensor noise."""
    times = range(start, start + step * len(pictures), step)
    return [cam.score(filmed(picture, now), now, calm) for picture, now in zip(pictures, times, strict=True)]


def warm_room(shape=(24, 32), seed=0):
    return (22 + np.random.default_rng(seed).normal(0, 0.3, shape)).astype("<f4")
