import base64
import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image
from vision.feeds import encoded, sensor, warm_room

from edge_agent.config.site import Site
from edge_agent.errors import InputError
from edge_agent.ingest.router import Router
from edge_agent.vision.frames import decode_frame


def tiff(*more_tags, data=b""):
    """A deflated 64×64 TIFF. A tag is (number, type, count, value), and `data` lies at offset 8."""
    tags = [(256, 4, 1, 64), (257, 4, 1, 64), (258, 3, 1, 8), (259, 3, 1, 8), (262, 3, 1, 1), *more_tags]
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


def tiled(*sides):
    data = zlib.compress(bytes(256 * 256))
    sizes = [(tag, 4, 1, side) for side in sides for tag in (322, 323)]
    return tiff(*sizes, (324, 4, 1, 8), (325, 4, 1, len(data)), data=data)


def routed(payload):
    site = Site.model_validate(
        {"site": "s", "sensor": [{"id": "cam", "zone": "z", "kind": "ir", "topic": "t", "field": "frame"}]}
    )
    frames, readings = [], []
    Router(site, lambda _, frame, __: frames.append(frame), print).route("t", payload, False, 0, readings)
    return frames, [reading[2] for reading in readings]


def test_a_tiff_with_ordinary_tiles_is_read():
    assert decode_frame(tiled(256), sensor("ir")).shape == (64, 64)


@pytest.mark.parametrize("kind", ["rgb", "ir"])
@pytest.mark.parametrize(("sides", "cause"), [((36864,), "tiles of 36864"), ((36864, 256), "plainly")])
def test_a_small_tiff_with_huge_tiles_is_refused(kind, sides, cause):
    with pytest.raises(InputError, match=cause):
        decode_frame(tiled(*sides), sensor(kind))


def test_tags_that_all_point_at_the_same_data_are_refused_in_a_tiff_and_in_exif():
    tags = tiff(*((40000 + n, 7, 30000, 8) for n in range(900)), data=bytes(30000))
    picture = Image.new("RGB", (64, 64))
    for payload in (tags, *(encoded(picture, form, exif=b"Exif\0\0" + tags) for form in ("JPEG", "PNG", "WEBP"))):
        with pytest.raises(InputError, match="tags hold more"):
            decode_frame(payload, sensor("rgb"))


@pytest.mark.parametrize("item", [b"0,", b"[],", b"{},", b'"ab",', b'{"a":1},'])
def test_a_field_with_millions_of_values_is_refused_without_being_parsed(item):
    payload = b'{"frame":[' + item * (16_000_000 // len(item)) + b"0]}"
    tracemalloc.start()
    frames, (reading,) = routed(payload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not frames
    assert "800,000 values" in reading.reason
    assert peak < 10_000_000


@pytest.mark.parametrize(
    ("start", "item"), [(b"[", b"[],"), (b"", b"21,"), (b"", b"21 "), (b"", b"21," * 900 + b"1\n")]
)
def test_a_bare_list_or_table_with_millions_of_values_is_refused(start, item):
    with pytest.raises(InputError, match="800,000 values"):
        decode_frame(start + item * (8_000_000 // len(item)), sensor("ir"))


def test_the_largest_real_frames_still_fit_in_a_field():
    rows = warm_room((512, 640)).astype(float).round(2).tolist()
    for frame in (rows, base64.b64encode(np.zeros(11_000_000, np.uint8)).decode()):
        frames, readings = routed(json.dumps({"frame": frame, "name": "Büro"}).encode())
        assert (len(frames), readings) == (1, [])


def test_spaces_that_align_columns_do_not_count_as_values():
    assert decode_frame((b"   21.50" * 640 + b"\n") * 480, sensor("ir")).values.shape == (480, 640)
    with pytest.raises(InputError, match="limit"):
        decode_frame((b"1 " * 2000 + b"\n") * 500, sensor("ir"))
