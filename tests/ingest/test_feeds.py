import asyncio
import contextlib
import hashlib
import io
import json
import re
import ssl
from dataclasses import replace
from subprocess import PIPE

import pytest
import trustme
from aiohttp import ClientSession, web
from click.testing import CliRunner
from PIL import Image
from support.brokers import TIMEOUT, free_port
from support.forks import PROGRAM
from support.listening import site_of
from support.rtsp import RtspCamera, encode, plain_video
from vision.feeds import SIZE, room, shipped

from edge_agent.cli.main import cli
from edge_agent.daemon.camera_feeds import camera_sources
from edge_agent.errors import InputError
from edge_agent.ingest.streams import http_snapshots
from edge_agent.ingest.streams.feed import follow
from edge_agent.tasks import in_thread
from edge_agent.vision.camera import Camera
from edge_agent.vision.frames import preview

PASSWORD = "p@ss/w:rd"
LOGIN = {"username": "admin", "password": PASSWORD}


class Feed:
    def __init__(self):
        self.frames, self.offline = [], []

    async def until(self, condition):
        async with asyncio.timeout(TIMEOUT):
            while not condition():
                await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def following(url, is_suspect=lambda: False, **keys):
    feed, (source,) = Feed(), camera_sources(site_of({"kind": "rgb", "url": url, "period": 0.1} | keys)).values()
    task = asyncio.create_task(
        follow("cam", replace(source, is_suspect=is_suspect), feed.frames.append, feed.offline.append)
    )
    yield feed
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@contextlib.asynccontextmanager
async def serving(handler):
    app, port = web.Application(), free_port()
    app.router.add_get("/picture", handler)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield f"http://127.0.0.1:{port}/picture"
    await runner.cleanup()


def is_red(frame):
    red, green, _ = Image.open(io.BytesIO(bytes(frame))).getpixel((9, 9))
    return red > 200 > green


async def test_a_stream_gives_small_frames_goes_offline_and_comes_back():
    port = free_port()
    async with following(f"rtsp://127.0.0.1:{port}/live", **LOGIN) as feed:
        async with RtspCamera(port, plain_video("white"), f"admin:{PASSWORD}"):
            await feed.until(lambda: len(feed.frames) > 1)
        assert Image.open(io.BytesIO(bytes(feed.frames[0]))).size == (960, 540)
        await feed.until(lambda: feed.offline[-1])
        assert not any(map(is_red, feed.frames))
        async with RtspCamera(port, plain_video("red"), f"admin:{PASSWORD}"):
            await feed.until(lambda: is_red(feed.frames[-1]))
            assert feed.offline[-2:] == [True, False]


async def test_a_wrong_password_is_named_and_not_logged(caplog):
    port = free_port()
    async with RtspCamera(port, [], "admin:other"), following(f"rtsp://admin:hunter2@127.0.0.1:{port}/live") as feed:
        await feed.until(lambda: feed.offline)
    assert "refused the user name or password" in caplog.text
    assert "hunter2" not in caplog.text


async def test_an_encrypted_stream_needs_a_certificate_that_is_trusted(tmp_path):
    authority, tls, port = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port()
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with RtspCamera(port, plain_video("red", (64, 48)), tls=tls):
        async with following(f"rtsps://127.0.0.1:{port}/live") as feed:
            await feed.until(lambda: feed.offline)
            assert (feed.offline, feed.frames) == ([True], [])
        async with following(f"rtsps://127.0.0.1:{port}/live", ca_file=tmp_path / "ca.pem") as feed:
            await feed.until(lambda: feed.frames)


@pytest.mark.parametrize(
    "challenges",
    [
        ['Digest realm="cam", nonce="n1"'],
        ['Basic realm="cam"', 'Digest realm="cam", nonce="n1"'],
        ['Negotiate, Basic realm="no, Digest here", Digest realm="cam", nonce="n1", Bearer realm="x"'],
    ],
)
async def test_snapshots_answer_a_digest_challenge_and_never_send_the_password(challenges):
    def md5(text):
        return hashlib.md5(text.encode()).hexdigest()

    async def camera(request):
        offered = request.headers.get("Authorization", "")
        assert not offered.startswith("Basic")
        right = md5(f"{md5(f'admin:cam:{PASSWORD}')}:n1:{md5('GET:/picture')}")
        if re.search(f'response="{right}"', offered):
            return web.Response(body=b"picture")
        return web.Response(status=401, headers=[("WWW-Authenticate", challenge) for challenge in challenges])

    async with serving(camera) as url, following(url, **LOGIN) as feed:
        await feed.until(lambda: len(feed.frames) > 1)
    assert (feed.frames[0], feed.offline) == (b"picture", [False])


@pytest.mark.parametrize(
    ("declared", "part"),
    [
        ("boundary=--myboundary", b"--myboundary\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n"),
        ("boundary=--myboundary", b"----myboundary\r\nContent-Length: 9\r\n\r\n%b\r\n"),
        ('boundary="frame"', b"\r\nframe\nContent-Type: image/jpeg\n\n%b"),
        ("boundary=b", b"Content-Type: image/jpeg\r\n\r\n%b\r\n--b\r\n"),
        ("boundary=other", b"--frame\r\n\r\n%b\r\n"),
    ],
)
async def test_an_mjpeg_stream_is_read_however_the_camera_writes_its_boundary(declared, part):
    picture = b"pic\n--bit"

    async def camera(request):
        response = web.StreamResponse(headers={"Content-Type": f"multipart/x-mixed-replace; {declared}"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for byte in part % picture * 3:
                await response.write(bytes([byte]))
                await asyncio.sleep(0)
        return response

    async with serving(camera) as url, following(url) as feed:
        await feed.until(lambda: feed.offline)
    assert feed.frames[:1] == [picture]


async def test_an_mjpeg_stream_behind_a_basic_login_gives_one_picture_at_a_time():
    async def camera(request):
        if request.headers.get("Authorization") != "Basic YTpi":
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="cam"'})
        response = web.StreamResponse(headers={"Content-Type": "multipart/x-mixed-replace;boundary=frame"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(b"--frame\r\nContent-Length: 7\r\n\r\npicture\r\n")
                await asyncio.sleep(0.01)
        return response

    async with serving(camera) as url, following(url.replace("//", "//a:b@")) as feed:
        await feed.until(lambda: len(feed.frames) > 1)
    assert set(feed.frames) == {b"picture"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [({"body": b"x" * 2000}, "over the limit"), ({"status": 302, "headers": {"Location": "/other"}}, "redirects")],
)
async def test_an_endless_picture_or_a_redirect_makes_the_camera_offline(answer, cause, monkeypatch, caplog):
    monkeypatch.setattr(http_snapshots, "MAX_SNAPSHOT_BYTES", 1000)

    async def camera(request):
        return web.Response(**answer)

    async with serving(camera) as url, following(f"{url}?password=hunter2") as feed:
        await feed.until(lambda: feed.offline)
    assert (feed.offline, feed.frames) == ([True], [])
    assert cause in caplog.text
    assert "hunter2" not in caplog.text


async def test_snapshots_and_streams_speed_up_once_the_camera_suspects_something():
    async def camera(request):
        return web.Response(body=b"picture")

    port = free_port()
    async with serving(camera) as snapshots, RtspCamera(port, plain_video("white")):
        for url in (snapshots, f"rtsp://127.0.0.1:{port}/live"):
            suspect = asyncio.Event()
            async with following(url, suspect.is_set, period=3600) as feed:
                await feed.until(lambda: feed.frames)
                suspect.set()
                await feed.until(lambda: len(feed.frames) > 2)


def test_a_missing_secret_is_refused_by_the_sensors_name():
    with pytest.raises(InputError, match=r"sensor 's'.*NO_SUCH_CAMERA_URL"):
        camera_sources(site_of({"kind": "rgb", "url": {"env": "NO_SUCH_CAMERA_URL"}}))


async def test_the_daemon_scores_a_stream_that_a_reload_adds_and_reports_its_loss(any_broker, connect, start_agent):
    port, client = free_port(), connect(any_broker)
    detector = {"id": "s", "zone": "z", "kind": "smoke", "topic": "s", "binary": True}
    agent = start_agent(any_broker, sensor=[detector])
    agent.keys["sensor"].append({"id": "cam", "zone": "z", "kind": "rgb", "url": f"rtsp://127.0.0.1:{port}/live"})
    video = encode([Image.effect_noise((320, 240), 60).convert("RGB")] * 5, 5)
    async with RtspCamera(port, video):
        await asyncio.to_thread(agent.reload)
        await asyncio.to_thread(agent.wait_readings, 1, kind="rgb", outcome="scored")
    client.wait_event(sensor="cam", reason="offline")
    async with RtspCamera(port, video):
        await asyncio.to_thread(agent.wait, lambda: client.events(sensor="cam")[-1]["reason"] != "offline")
        assert await asyncio.to_thread(agent.stop) == 0


async def test_record_and_check_read_a_stream_whose_first_frame_gives_no_picture(tmp_path):
    video = encode([Image.new("RGB", (128, 64), "red")] * 100, 5, more="intra-refresh=1")[3:]
    site, recording = tmp_path / "site.toml", tmp_path / "day.csv"
    async with RtspCamera(free_port(), video) as camera:
        url = f"rtsp://127.0.0.1:{camera.port}/live"
        site.write_text(f'site = "a"\n[[sensor]]\nid = "cam"\nzone = "z"\nkind = "rgb"\nurl = "{url}"\nperiod = 0.2')
        commands = ["record", "-c", site, recording], ["check", "-c", site, "--live"]
        recorder, check = [await asyncio.create_subprocess_exec(*PROGRAM, *each, stdout=PIPE) for each in commands]
        checked, _ = await check.communicate()
        await Feed().until(lambda: any(tmp_path.glob("*.frames/*")))
        recorder.terminate()
        assert await recorder.wait() == 0
    assert b"1 of 1 sensor(s) were read" in checked
    assert is_red((tmp_path / "day.csv.frames/0000001.jpg").read_bytes())


async def test_a_key_frame_outlives_its_stream_for_an_alerts_picture_and_a_shadow_run():
    port = free_port()
    async with RtspCamera(port, encode([room((90, 70, 0))] * 5, 5)), following(f"rtsp://127.0.0.1:{port}/live") as feed:
        await feed.until(lambda: feed.frames)
    (sensor,), kept = site_of({"kind": "rgb", "topic": "t"}).sensor, feed.frames[0].kept()
    *pictures, score = await asyncio.gather(
        *(in_thread(preview, kept, sensor, (0.1, 0.1, 0.5, 0.5)) for _ in range(3)),
        in_thread(Camera(sensor, shipped("rgb")).score, kept, 0.0, False),
    )
    assert not isinstance(kept, bytes)
    assert [Image.open(io.BytesIO(picture)).size for picture in set(pictures)] == [SIZE]
    assert score.p_fire > 0.5


async def test_a_flame_on_a_stream_is_shown_and_recorded_and_replays_as_it_happened(any_broker, connect, start_agent):
    client = connect(any_broker)
    async with RtspCamera(free_port(), encode([room((90, 70, seed)) for seed in range(25)], 25)) as camera:
        url = f"rtsp://127.0.0.1:{camera.port}/live"
        sensor = {"id": "cam", "zone": "z", "kind": "rgb", "url": url}
        agent = await asyncio.to_thread(start_agent, any_broker, sensor=[sensor])
        told = await asyncio.to_thread(client.wait_event, zone="z", urgent=True)
        token = {"Authorization": f"Bearer {(agent.state_dir / 'token').read_text().strip()}"}
        async with ClientSession(headers=token) as session, session.get(f"{agent.url}/api/frame?sensor=cam") as reply:
            assert Image.open(io.BytesIO(await reply.read())).size == SIZE
        assert await asyncio.to_thread(agent.stop) == 0
    (folder,) = agent.state_dir.glob("incidents/*")
    frames = sorted(folder.glob("readings.csv.frames/*"))
    assert len(frames) > 1
    assert {Image.open(io.BytesIO(path.read_bytes())).size for path in frames} == {SIZE}
    replayed = CliRunner().invoke(
        cli, ["replay", "-c", str(folder / "site.toml"), str(folder / "readings.csv"), "--json"]
    )
    last = [event for event in map(json.loads, replayed.stdout.splitlines()) if event["type"] == "zone"][-1]
    assert (last["state"], last["urgent"], last["reason"]) == ("warning", True, told["reason"])
