import io
from types import SimpleNamespace

import av
import pytest
from PIL import Image
from support.rtsp import FPS, encode

from edge_agent.errors import InputError
from edge_agent.ingest.streams import pictures
from edge_agent.ingest.streams.pictures import StreamPictures
from edge_agent.ingest.streams.rtsp import FrameSampler, Naps


def counting(keyframe_every, b_frames=0, more=""):
    """Each frame's brightness is its number."""
    return encode([Image.new("RGB", (128, 32), (n, n, n)) for n in range(200)], keyframe_every, b_frames, more)


def sampled(packets, period):
    sampler = FrameSampler(StreamPictures("h264", None))
    return ((n, frame) for n, packet in enumerate(packets) if (frame := sampler.take(packet, n / FPS, period)))


def number_of(frame):
    return Image.open(io.BytesIO(bytes(frame))).getpixel((64, 16))[0]


@pytest.fixture
def decoded_packets(monkeypatch):
    seen, decoded = [], pictures.decoded

    def counted(decoder, packets):
        seen.extend(filter(None, packets := list(packets)))
        return decoded(decoder, packets)

    monkeypatch.setattr(pictures, "decoded", counted)
    return seen


@pytest.mark.parametrize(("keyframe_every", "b_frames", "most_decoded"), [(25, 0, 8), (25, 2, 16), (200, 0, 200)])
def test_frames_are_fresh_and_on_time_and_key_frames_spare_the_decoding(
    keyframe_every, b_frames, most_decoded, decoded_packets
):
    ages = [n - number_of(frame) for n, frame in sampled(counting(keyframe_every, b_frames), period=1)]
    assert 7 <= len(ages) <= 8
    assert max(map(abs, ages)) < 4
    assert len(decoded_packets) <= most_decoded


@pytest.mark.parametrize("b_frames", [0, 2])
def test_a_frame_is_not_decoded_until_it_is_looked_at_and_a_dropped_one_spoils_no_other(b_frames, decoded_packets):
    frames = list(sampled(counting(50, b_frames), period=0.3))
    assert not decoded_packets
    assert all(abs(n - number_of(frame)) < 6 for n, frame in frames[::3])


def test_after_a_suspicion_only_key_frames_are_taken_again():
    sampler, packets = FrameSampler(StreamPictures("h264", None)), counting(50)
    taken = [n for n, packet in enumerate(packets) if sampler.take(packet, n / FPS, 0.3 if 50 < n < 80 else 2)]
    assert taken == [0, 50, 58, 66, 74, 100, 150]


def test_a_camera_that_renews_its_picture_strip_by_strip_is_read():
    ages = []
    for n, frame in sampled(counting(20, more="intra-refresh=1")[10:], period=0.8):
        try:
            ages.append(n + 10 - number_of(frame))
        except InputError:
            assert not ages
    assert len(ages) >= 7
    assert max(map(abs, ages)) < 4


def test_a_damaged_key_frame_is_invalid_and_the_stream_is_cheap_again_after_it(decoded_packets):
    packets = counting(25)
    packets[25] = av.Packet(b"\0\0\1\x65\xff\xff\xff")
    packets[25].is_keyframe = True
    frames = sampled(packets, period=1)
    assert number_of(next(frames)[1]) == 0
    with pytest.raises(InputError, match="cannot be decoded"):
        number_of(next(frames)[1])
    assert all(abs(n - number_of(frame)) < 4 for n, frame in frames)
    assert len(decoded_packets) < 40


def test_a_key_frame_is_kept_as_it_was_sent_and_any_frame_can_be_shown_later(monkeypatch):
    packets, kept = counting(50), {}
    for n, frame in sampled(packets, period=0.6):
        with monkeypatch.context() as patch:
            if packets[n].is_keyframe:
                patch.delattr(Image.Image, "save")
            frame.image()
            kept[n] = frame.kept()
    assert len(kept[50]) == packets[50].size
    assert all(abs(n - number_of(kept[n])) < 4 for n in reversed(kept))


def test_a_new_size_that_the_camera_states_only_once_holds_for_later_key_frames_and_not_for_earlier_ones():
    def stated_once(size):
        packets = encode([Image.new("RGB", size, "white")] * 4, keyframe_every=2)
        packets[2] = av.Packet(bytes(packets[2])[bytes(packets[2]).index(b"\0\0\1\x65") :])
        packets[2].is_keyframe = True
        return packets

    frames = [frame for _, frame in sampled(stated_once((128, 32)) + stated_once((256, 64)), period=2 / FPS)]
    assert [frame.kept().shape() for frame in frames] == [(32, 128)] * 2 + [(64, 256)] * 2


def test_packets_do_not_pile_up_behind_a_camera_that_sends_no_more_key_frames():
    key, *others = counting(200)
    packets = [key, *(av.Packet(bytes(packet)) for packet in others * 8)]
    assert sum(frame.shape() == (32, 128) for _, frame in sampled(packets, period=3600)) == 4
    with pytest.raises(ConnectionError, match="faster than they are decoded"):
        list(sampled(packets, period=2))


def test_a_suspicion_that_ends_a_nap_gets_a_new_picture_and_not_the_first_that_gathered():
    naps, sampler, now, taken = Naps(), FrameSampler(StreamPictures("h264", None)), 0.0, []
    for n, packet in enumerate(counting(50)[:120]):
        asked_at, now, period = now, max(now, n / FPS), 0.3 if n > 100 else 2
        packet.pts = n * 90_000 // FPS
        taken += [n] * bool(sampler.take(packet, naps.arrival(packet, now), period))
        nap = naps.after(packet, asked_at, now, sampler.next_at(period))
        now += min(nap, 0.31) if n == 100 else nap
    assert taken == [0, 50, 100, 108, 116]


def napping(clock_speed=1.0, read_s=0.0, size=2000):
    """Reads a simulated minute of a stream. Returns how often the reader woke, and how late each key frame was."""
    naps, now, wakes, late = Naps(), 0.0, 0, []
    for n in range(60 * FPS):
        asked_at, sent_at, next_key_at = now, n / FPS, (n // 50 + 1) * 2
        now = max(now + read_s, sent_at)
        late += [now - sent_at] if n % 50 == 0 else []
        wanted_at = next_key_at + late[-1]  # all that a reader knows is when the last one reached it
        nap = naps.after(SimpleNamespace(pts=sent_at * clock_speed * 90_000, size=size), asked_at, now, wanted_at)
        wakes += (sent_at > asked_at + read_s) + (nap > 0)
        now += nap
    return wakes, late


def test_a_reader_sleeps_through_most_packets_and_delays_no_key_frame():
    wakes, late = napping()
    assert wakes < 8 * FPS
    assert max(late) == 0


def test_a_reader_of_a_heavy_stream_lets_no_more_gather_than_a_socket_holds():
    naps, packets = Naps(), [SimpleNamespace(pts=n * 90_000 // FPS, size=20_000) for n in range(8 * FPS)]
    seconds = [naps.after(packet, (n - 1) / FPS, n / FPS, 60) for n, packet in enumerate(packets)]
    assert 0 < seconds[-1] * FPS * 20_000 < 64 << 10


@pytest.mark.parametrize(("clock_speed", "read_s"), [(1, 0.02), (1.2, 0), (2, 0), (0.5, 0), (0, 0)])
def test_a_reader_does_not_fall_behind_under_load_or_with_a_cameras_wrong_clock(clock_speed, read_s):
    assert max(napping(clock_speed, read_s)[1]) < 1.5
