"""The CPU that a frame costs on its whole path, from the broker's socket to the zone's state."""

import io
import itertools
import time

from PIL import Image
from plant import (
    Publisher,
    cameras,
    full_hd_frames,
    memory_mb,
    mosquitto,
    packet,
    running_agent,
    scalar_sensors,
    settle,
    show,
)

from edge_agent.evaluation.simulation.frames import thermal_frame

RATE = 20
SECONDS = 6


def pillow_ms(frames, resampling):
    started = time.process_time()
    for frame in frames * 5:
        Image.open(io.BytesIO(frame)).convert("RGB").resize((224, 224), resampling)
    return 1000 * (time.process_time() - started) / (5 * len(frames))


def agent_ms(agent, publisher, topic, frames):
    """Milliseconds for each frame that was not shed, and the share of them that was skipped."""

    def counts():
        return [agent.metric("edge_agent_readings_total", outcome=outcome) for outcome in ("scored", "skipped")]

    packets = itertools.cycle([packet(topic, frame) for frame in frames])
    publisher.stream(packets, RATE, 1)
    settle(agent.process.pid)
    before, started = counts(), settle(agent.process.pid)
    publisher.stream(packets, RATE, SECONDS)
    used = settle(agent.process.pid) - started
    scored, skipped = (new - old for new, old in zip(counts(), before, strict=True))
    return 1000 * used / (scored + skipped), skipped / (scored + skipped)


def measure(folder, options):
    changing, still = full_hd_frames(True), full_hd_frames(False)
    thermal = [thermal_frame(40 + 25 * (seed % 2), seed) for seed in range(8)]
    sensors = scalar_sensors(600) + cameras(2, "rgb") + cameras(1, "ir")
    print(f"\nCPU per frame through the broker, ms; the JPEGs are simulated, of {len(changing[0]) // 1000} kB")
    with mosquitto(folder) as broker, running_agent(folder, broker, sensors) as agent:
        publisher, plain = Publisher(broker.port), pillow_ms(changing, None)
        show("plain Pillow, decoding and resizing 1080p", f"{plain:.1f}")
        show(
            "  with the bilinear filter in place of its default",
            f"{pillow_ms(changing, Image.Resampling.BILINEAR):.1f}",
        )
        moving, skipped = agent_ms(agent, publisher, "plant/rgb0", changing)
        show(
            f"a changing 1080p JPEG ({skipped:.0%} skipped)",
            f"{moving:.1f}",
            f"{plain / moving:.2f}× Pillow; target 2×",
        )
        ms, skipped = agent_ms(agent, publisher, "plant/rgb1", still)
        show(f"an unchanged scene ({skipped:.0%} skipped)", f"{ms:.1f}", f"a further {moving / ms:.2f}×; target 2×")
        ms, skipped = agent_ms(agent, publisher, "plant/ir0", thermal)
        show(f"a changing 32×24 thermal frame ({skipped:.0%} skipped)", f"{ms:.1f}")
        show("peak memory, 600 sensors and both camera models", f"{memory_mb(agent.process.pid):.0f} MB", "target 180")
