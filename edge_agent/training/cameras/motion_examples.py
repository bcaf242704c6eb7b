"""Training examples for the motion model: a few frames of a quiet place, with things rendered into them."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from edge_agent.evaluation.simulation import combustion, nuisances
from edge_agent.evaluation.simulation.frames import plant_room
from edge_agent.evaluation.simulation.turbulence import Floats, Layer, between, colour, grid, sample, wobble
from edge_agent.training.cameras.bursts import find_bursts
from edge_agent.training.cameras.dataset import FIRE, MAYBE_FIRE, DatasetPicture, Example
from edge_agent.training.cameras.footage import Footage, as_canvas
from edge_agent.training.cameras.rgb_examples import PicturePool, glow
from edge_agent.vision.history import BACKGROUND_LEVELS_PER_S, EARLIER_S, follow_background
from edge_agent.vision.inputs import NEUTRAL

SIDE = 96
CELL = 8
BILINEAR = Image.Resampling.BILINEAR
# How often each is drawn.
KINDS = {"quiet": 42, "flame": 19, "smoke": 24, "both": 4, "photograph": 4, "burst": 11}
SOLID_NUISANCES = {nuisances.passer_by: 10, nuisances.bulk: 6, nuisances.leaves: 3, nuisances.screen: 1}
OTHER_NUISANCES = {nuisances.lamp: 35, nuisances.beacon: 25, nuisances.sign: 20, nuisances.swaying: 18}
OTHER_NUISANCES |= {nuisances.shadow: 12, nuisances.welding: 6, nuisances.fog: 4, nuisances.steam: 3, nuisances.dust: 2}

_Choice = TypeVar("_Choice")


class MotionExamples:
    """An endless, seeded supply. An example's cells are (2, rows, columns): flame, then smoke."""

    def __init__(self, pictures: Sequence[DatasetPicture], footage: Sequence[Footage], seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._footage = footage
        self._quiet = PicturePool([picture for picture in pictures if picture.label == "no_fire"], rng)
        self._fires = PicturePool([picture for picture in pictures if picture.fire], rng)
        self._bursts = find_bursts([p for p in pictures if p.boxes or (p.source, p.label) == ("cctv-fire8", "no_fire")])

    def draw(self) -> Example:
        rng = self._rng
        from_the_start = rng.random() < 0.3
        times = self._times(between(rng, 0.05, 25) if from_the_start or rng.random() < 0.2 else rng.uniform(1, 25))
        kind = _one_of(KINDS, rng)
        if kind == "burst" and self._bursts:
            return self._burst(times)
        start = -math.inf if from_the_start else rng.uniform(min(times[0], times[3] - 1), times[3])
        flames: list[Layer] = []
        smokes: list[Layer] = []
        if kind == "photograph":
            scene, flame = self._burning_photograph()
            flames.append(flame)
        else:
            scene = self._scene()
        base = rng.uniform(0.1, 0.9) * SIDE, rng.uniform(0.3, 1) * SIDE
        if kind in ("smoke", "both"):
            width = between(rng, 8, 80)
            start = min(start, rng.uniform(times[0], 0.5 * times[0]))
            source = base if kind == "both" else (SIDE * rng.uniform(0.2, 0.8), SIDE * rng.uniform(0.6, 1) + width / 2)
            smokes.append(combustion.smoke(rng, source, width, max(between(rng, 0.08, 1.5), -2.5 / start), start))
        if kind in ("flame", "both"):
            flames.append(_from(start, self._flame(base)))
        others = [self._nuisance() for _ in range(rng.integers(1, 4) if kind == "quiet" else rng.poisson(0.6))]
        camera = [effect(rng, SIDE) for effect in (nuisances.shaking, nuisances.relighting) if rng.random() < 0.2]

        frames, cells = [], np.zeros((2, SIDE // CELL, SIDE // CELL), np.uint8)
        for t in times:
            canvas = scene(t)
            for layer in others:
                layer(canvas, t)
            for number, layers in ((1, smokes), (0, flames)):
                for layer in layers:
                    before = canvas.copy() if t == 0 else None
                    if (opacity := layer(canvas, t)) is not None and before is not None:
                        change = np.abs(canvas.clip(0, 255) - before.clip(0, 255)).mean(0)
                        cells[number] = _smoke_cells(opacity, change) if number else _flame_cells(opacity, change)
            for layer in camera:
                layer(canvas, t)
            frames.append(canvas)
        if kind == "photograph":
            cells[0] = np.maximum(cells[0], MAYBE_FIRE * cells[0].any())
            cells[1] = MAYBE_FIRE
        return Example(_stacked(self._as_a_camera_sees(frames), times), cells)

    def _times(self, watched_s: float) -> list[float]:
        """Two frames that make the background, then the four that the model sees."""
        rng = self._rng
        step = rng.uniform(0.2, 0.5) if rng.random() < 0.65 else rng.uniform(0.5, 2)
        earlier = max(3 * step, rng.uniform(0.6, 1.4) * EARLIER_S)
        first = earlier + watched_s
        return [-first, -(first + earlier) / 2, -earlier, -2 * step, -step, 0]

    def _scene(self) -> Callable[[float], Floats]:
        rng = self._rng
        if self._footage and rng.random() < 0.25:
            film = self._footage[int(rng.integers(len(self._footage)))].excerpt(rng, SIDE)
            return lambda t: film(t)[0]
        still = self._patch()
        if rng.random() < 0.2:
            still = 255 * (still / 255) ** rng.uniform(1.5, 4) * rng.uniform(0.3, 1)  # night
        elif rng.random() < 0.3:
            still += rng.uniform(0.2, 0.8) * (rng.uniform(60, 200) - still)  # plants are duller than photographs
        return lambda t: still.copy()

    def _patch(self) -> Floats:
        rng = self._rng
        image = plant_room() if rng.random() < 0.02 else self._quiet.draw()[0]
        side = min(image.size) * between(rng, 0.2, 1)
        left, top = rng.uniform(0, image.width - side), rng.uniform(0, image.height - side)
        return as_canvas(image.resize((SIDE, SIDE), BILINEAR, (left, top, left + side, top + side)))

    def _nuisance(self) -> Layer:
        rng = self._rng
        if self._footage and rng.random() < 0.18:
            return self._footage[int(rng.integers(len(self._footage)))].movers(rng, SIDE)
        if rng.random() < 0.03:
            return self._poster()
        if rng.random() < 0.45:
            return _one_of(SOLID_NUISANCES, rng)(rng, SIDE, self._patch())
        return _one_of(OTHER_NUISANCES, rng)(rng, SIDE)

    def _poster(self) -> Layer:
        """A flame that does not flicker, perhaps carried past, so that looks alone are not enough."""
        rng = self._rng
        painted = np.zeros((3, SIDE, SIDE), np.float32)
        opacity = self._flame((SIDE / 2, SIDE * 0.7))(painted, 0)
        assert opacity is not None
        sprite = np.concatenate([painted * (opacity > 0), opacity[None]])
        across, down = (rng.normal(0, between(rng, 1, 20), 2) * (rng.random() < 0.5)).tolist()
        bob = wobble(rng, 0.5)

        def layer(canvas: Floats, t: float) -> None:
            x, y = grid(canvas)
            moved = sample(sprite, x + across * t, y + down * t + 0.05 * across * bob(t))
            canvas += moved[:3] - canvas * moved[3]

        return layer

    def _flame(self, base: combustion.Place) -> Layer:
        rng = self._rng
        size = between(rng, 6, 60)
        if rng.random() < 0.45:
            stretch = between(rng, 0.55, 1.4)
            return combustion.drawn_flame(rng, base, size * stretch, size / stretch)
        while True:
            image, boxes = self._fires.draw()
            left, top, right, bottom = np.multiply(boxes[rng.integers(len(boxes))], image.size * 2)
            if min(right - left, bottom - top) < 16:
                continue
            stretch = np.clip((right - left) / (bottom - top), 0.35, 2) ** 0.5
            shape = round(1.2 * size * stretch), round(1.2 * size / stretch)
            patch = image.crop((left, top, right, bottom)).resize(shape, BILINEAR)
            down, across = ((np.hanning(n + 2)[1:-1] * 4).clip(0, 1) for n in shape[::-1])
            opacity = ((glow(patch) - rng.uniform(170, 230)) / 50).clip(0, 1) * np.outer(down, across)
            if 0.2 < opacity.mean() < 0.7:
                sprite = np.concatenate([as_canvas(patch), opacity[None].astype(np.float32)])
                return combustion.photographed_flame(rng, sprite, base)

    def _burning_photograph(self) -> tuple[Callable[[float], Floats], Layer]:
        """A real fire in its own surroundings, with its glowing parts set moving."""
        rng = self._rng
        while True:
            image, boxes = self._fires.draw()
            box = np.multiply(boxes[rng.integers(len(boxes))], image.size * 2)
            side = min(image.size) * between(rng, 0.3, 1)
            corner = (rng.uniform(box[:2], box[2:]) - side / 2).clip(0, np.subtract(image.size, side))
            patch = image.resize((SIDE, SIDE), BILINEAR, (*corner, *np.minimum(corner + side, image.size)))
            still = as_canvas(patch)
            left, top, right, bottom = ((box - np.tile(corner, 2)) * SIDE / side).clip(0, SIDE).astype(int)
            burning = np.zeros((SIDE, SIDE), bool)
            burning[top:bottom, left:right] = ((glow(patch) > 250) & (still[1] > 130))[top:bottom, left:right]
            if 0.004 < burning.mean() < 0.4:
                break
        near = Image.fromarray(255 * burning.astype(np.uint8)).filter(ImageFilter.GaussianBlur(3))
        loose = (np.asarray(near, np.float32) / 70).clip(0, 1)
        return (lambda t: still.copy()), combustion.licking(rng, loose, burning.astype(np.float32))

    def _burst(self, times: list[float]) -> Example:
        """Real frames of one camera, in any order: a flame has forgotten its shape from one frame to the next."""
        rng = self._rng
        burst = self._bursts[int(rng.integers(len(self._bursts)))]
        frames = [burst[n] for n in np.resize(rng.permutation(len(burst))[:6], 6)]
        boxes = frames[-1].boxes
        box = boxes[rng.integers(len(boxes))] if boxes else (0, 0, 1, 1)
        size = np.array([between(rng, 0.25, 1)] * 2) * (rng.uniform(0.7, 1), 1)
        corner = (rng.uniform(box[:2], box[2:]) - size * rng.uniform(0.2, 0.8, 2)).clip(0, 1 - size)
        gain, film = between(rng, 0.8, 1.4), []
        for frame in frames:
            image = Image.open(frame.path).convert("RGB")
            crop = np.concatenate([corner, np.minimum(corner + size, 1)]) * (image.size * 2)
            film.append(as_canvas(image.resize((SIDE, SIDE), BILINEAR, tuple(crop))) * gain)
        cells = np.zeros((2, SIDE // CELL, SIDE // CELL), np.uint8)
        if boxes:
            boxed = np.zeros((SIDE, SIDE), bool)
            for edges in ((np.reshape(boxes, (-1, 2, 2)) - corner) / size * SIDE).clip(0, SIDE).astype(int):
                boxed[edges[0, 1] : edges[1, 1], edges[0, 0] : edges[1, 0]] = True
            flickers = np.ptp([frame.mean(0) for frame in film[3:]], axis=0) > 25
            burning = _cell_means((boxed & flickers & (film[-1][0] > 200 * min(gain, 1))).astype(np.float32))
            cells[:] = MAYBE_FIRE
            cells[0, burning > 0.15] = FIRE
        return Example(_stacked(self._as_a_camera_sees(film), times), cells)

    def _as_a_camera_sees(self, frames: list[Floats]) -> list[Image.Image]:
        rng = self._rng
        warmth, noise = rng.normal(0, 0.04), between(rng, 0.3, 5)
        film = np.stack(frames) * (rng.uniform(0.85, 1.15) * colour(1 + warmth, 1, 1 - warmth))
        film += noise * rng.standard_normal((len(film), 1, SIDE, SIDE), np.float32)
        images = [Image.fromarray(frame) for frame in film.clip(0, 255).astype(np.uint8).transpose(0, 2, 3, 1)]
        if rng.random() < 0.3:
            blur = ImageFilter.GaussianBlur(rng.uniform(0.4, 1.1))
            images = [image.filter(blur) for image in images]
        if rng.random() < 0.45:
            images = _through_h264(images, int(rng.integers(20, 36)))
        elif rng.random() < 0.3:
            quality = int(rng.integers(40, 90))
            images = [_through_jpeg(image, quality) for image in images]
        if rng.random() < 0.05:
            left, top = rng.integers(0, SIDE, 2).tolist()
            for image in images:
                image.paste((NEUTRAL["rgb"],) * 3, (left, top, left + 14, top + 14))
        return images


def _one_of(weights: Mapping[_Choice, int], rng: np.random.Generator) -> _Choice:
    return list(weights)[int(rng.choice(len(weights), p=np.divide(list(weights.values()), sum(weights.values()))))]


def _from(start: float, layer: Layer) -> Layer:
    return lambda canvas, t: layer(canvas, t) if t >= start else None


def _stacked(images: list[Image.Image], times: list[float]) -> NDArray[np.uint8]:
    greys = [np.asarray(image.convert("L")) for image in images]
    background = greys[0]
    for number in range(1, len(greys) - 1):
        levels = round(BACKGROUND_LEVELS_PER_S * (times[number] - times[number - 1]))
        background = follow_background(background, greys[number], levels)
    return np.dstack([np.asarray(images[-1]), greys[4], greys[3], greys[2], background])


def _cell_means(values: Floats) -> Floats:
    means: Floats = values.reshape(SIDE // CELL, CELL, -1, CELL).mean((1, 3))
    return means


def _flame_cells(opacity: Floats, change: Floats) -> NDArray[np.uint8]:
    """Only what can be seen is asked for: a flame on a white wall may be called either."""
    seen = _cell_means(opacity * (change > 20))
    surely = seen >= np.clip(0.6 * seen.max(), 0.07, 0.15)
    return np.where(surely, FIRE, MAYBE_FIRE * (_cell_means(opacity) > 0.005)).astype(np.uint8)


def _smoke_cells(opacity: Floats, change: Floats) -> NDArray[np.uint8]:
    cover = _cell_means(opacity)
    return np.where((cover > 0.12) & (_cell_means(change) > 8), FIRE, MAYBE_FIRE * (cover > 0.02)).astype(np.uint8)


def _through_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def _through_h264(images: list[Image.Image], quantiser: int) -> list[Image.Image]:
    """A codec holds blocks that changed little and smears the rest, which looks much like thin smoke."""
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.width, encoder.height, encoder.pix_fmt = SIDE, SIDE, "yuv420p"
    encoder.thread_count = decoder.thread_count = 1
    encoder.options = {"preset": "superfast", "tune": "zerolatency", "qp": str(quantiser)}
    packets = []
    for number, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
        frame.pts = number
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    frames = [frame for packet in (*packets, None) for frame in decoder.decode(packet)]
    return [Image.fromarray(frame.to_ndarray(format="rgb24")) for frame in frames]
