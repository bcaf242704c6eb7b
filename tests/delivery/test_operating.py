"""The commands and the guard of the API."""

import http.client
import json
import shutil
import stat

import pytest
import trustme
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support.brokers import free_port

from edge_agent.cli import agent_client as access_client
from edge_agent.cli.agent_client import AgentClient
from edge_agent.cli.main import cli
from edge_agent.cli.operate import parse_duration
from edge_agent.config.site import parse_site
from edge_agent.config.tokens import Holder
from edge_agent.daemon.mqtt.signed_commands import open_command
from edge_agent.delivery.channels import check_channels
from edge_agent.errors import InputError, RunError

OPERATOR, VIEWER = "operator-token-0123456789", "viewer-token-0123456789"
PEOPLE = [{"name": "ann", "token": OPERATOR}, {"name": "wall", "token": VIEWER, "role": "viewer"}]


def request(agent, method, path, body=None, token=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection = http.client.HTTPConnection(agent.url.removeprefix("http://"))
    connection.request(method, path, body, headers | ({"Authorization": f"Bearer {token}"} if token else {}))
    response = connection.getresponse()
    response.read()
    connection.close()
    return response


def test_the_commands_work_with_no_set_up_and_are_recorded_with_who_and_when(plant, client, receiver):
    agent = plant(notify=[receiver.notify("sms")])

    def run(*words):
        return CliRunner().invoke(cli, [*words, "-c", str(agent.site_path)], env={"SUDO_USER": "ann"})

    assert stat.S_IMODE((agent.state_dir / "token").stat().st_mode) == 0o600
    assert (run("ack", "bay1").exit_code, run("ack", "bay9").exit_code, run("shelve", "smok").exit_code) == (1, 2, 2)
    assert "by local (ann)" in run("permit", "bay1", "--kind", "smoke", "--for", "0.5s").stdout
    client.publish("plant/smoke", 1)
    assert client.wait_event(type="end_permit")["by"] is None
    fire = client.wait_event(state="fire")
    assert json.loads(run("ack", "bay1", "--json").stdout)["incident"] == fire["incident"]
    assert "has not cleared" in run("reset", "bay1", "--outcome", "real").stderr
    assert "smoke for 90 min" in run("shelve", "smoke", "--for", "1h 30m").stdout
    assert "as false alarm" in run("reset", "bay1", "--outcome", "False alarm", "--note", "dust").stdout
    assert run("shelve", "bay1", "--for", "8d").exit_code == 2
    client.publish("edge-agent/plant1/command", run("drill", "--signed").stdout)
    client.wait_event(type="drill")

    actions = json.loads(agent.get("/api/actions")[1])["actions"]
    assert [action["type"] for action in actions] == ["drill", "reset", "shelve", "ack", "end_permit", "permit"]
    assert actions[1] == client.wait_event(type="reset", by="local (ann)", note="dust")
    assert "sms: delivered" in run("drill", "--wait=60").stdout
    receiver.stop()
    unheard = run("drill", "--wait=0")
    assert unheard.exit_code == 1 and "sms: NOT delivered" in unheard.stdout
    agent.stop()
    assert "no agent answers" in run("drill").stderr


def test_a_fire_can_be_dealt_with_despite_a_half_edited_sensor_a_deleted_folder_and_a_stale_token(
    plant, client, tmp_path, monkeypatch
):
    agent = plant()

    def run(*words):
        return CliRunner().invoke(cli, [*words, "-c", str(agent.site_path)], env={"XDG_STATE_HOME": str(tmp_path)})

    agent.keys["sensor"].append({"id": "half-edited"})
    agent.write_site()
    assert "gas for 60 min" in run("shelve", "gas").stdout
    assert "did you mean 'smoke'" in run("shelve", "smok").stderr

    shutil.rmtree(agent.state_dir.rename(tmp_path / "deleted"))
    client.publish("plant/smoke", 1)
    agent.wait(lambda: run("ack", "bay1").exit_code == 0, "the acknowledgement")

    del agent.keys["state_dir"]
    agent.write_site()
    monkeypatch.setattr(access_client, "SERVICE_STATE_FOLDER", agent.state_dir)
    assert run("shelve", "bay1").exit_code == 0
    (tmp_path / "edge-agent/plant1").mkdir(parents=True)
    (tmp_path / "edge-agent/plant1/token").write_text("left-by-a-run-by-hand")
    assert run("shelve", "bay1", "--end").exit_code == 0


def test_acting_needs_an_operator_and_other_sites_are_refused(plant):
    agent = plant(operator=PEOPLE, access={"hosts": ["fire.plant.example"]})
    drill = '{"action": "drill"}'

    def post(body=drill, **options):
        return request(agent, "POST", "/api/actions", body, **options).status

    def view(**options):
        return request(agent, "GET", "/api/incidents", **options).status

    assert [post(), post(token="x" * 20), post(token="é" * 20), post(token=VIEWER)] == [401, 401, 401, 403]
    assert post(token=OPERATOR) == post(token=OPERATOR, Origin=agent.url) == 200
    assert post(token=OPERATOR, Origin="http://other.example") == post(token=OPERATOR, Origin="null") == 403
    assert [post(body, token=OPERATOR) for body in ("{", "[]", '{"action": "reset"}', " " * 9000)] == [
        400,
        400,
        400,
        413,
    ]
    assert [view(), view(Host="rebound.example"), view(Sec_Fetch_Site="cross-site")] == [200, 403, 403]
    assert [view(Host="fire.plant.example"), view(X_Forwarded_For="192.0.2.1")] == [401, 401]

    cookie = request(agent, "POST", "/api/session", token=OPERATOR).getheader("Set-Cookie").split(";")[0]
    assert OPERATOR not in cookie
    assert (view(Host="fire.plant.example", Cookie=cookie), post(Cookie=cookie)) == (200, 401)
    agent.keys["operator"] = PEOPLE[1:]
    agent.reload()
    assert (view(Host="fire.plant.example", Cookie=cookie), post(token=OPERATOR)) == (401, 401)


def test_beyond_loopback_viewing_needs_a_token_and_the_commands_find_their_way_through_tls(plant, tmp_path):
    trustme.CA().issue_cert("gateway.example").private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert.pem")
    port = free_port()
    agent = plant(http={"listen": f"0.0.0.0:{port}", "cert_file": str(tmp_path / "cert.pem")}, wait=None)
    agent.wait(lambda: CliRunner().invoke(cli, ["drill", "-c", str(agent.site_path)]).exit_code == 0)
    with pytest.raises(RunError, match="needs a token"):
        AgentClient(f"https://127.0.0.1:{port}", None, tmp_path / "cert.pem").get("/api/incidents")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"channel": "sms"}, "add a url"),
        ({"channel": "sms", "url": "alerts.example.com"}, "needs a scheme"),
        ({"channel": "sms", "url": "twilio://hunter2"}, "Apprise cannot use"),
        ({"channel": "sms", "url": "http://a.example", "zones": ["bay2"]}, "did you mean 'bay1'"),
        ({"channel": "sms", "url": "http://a.example", "token": {"env": "NOT_SET"}}, "NOT_SET is empty"),
        ({"channel": "sms", "url": {"file": "missing"}}, "cannot read the secret file"),
        ({"channel": "sms", "url": "http://a.example", "topic": "a"}, "topic does not go with"),
        ({"channel": "sms", "url": "http://a.example", "name": "mqtt"}, "a name of its own"),
        ({"channel": "shutdown", "url": "ntfy://hunter2"}, "needs an http"),
        ({"channel": "shutdown", "topic": "a", "payload": "OFF"}, "add confirm_payload"),
        ({"channel": "shutdown", "topic": "a", "confirm_topic": "a"}, "confirm itself"),
    ],
)
def test_a_channel_that_cannot_work_is_refused_with_its_cause(keys, cause, detectors, caplog):
    with pytest.raises(InputError, match=cause) as error:
        check_channels(parse_site({"site": "p", "sensor": detectors, "notify": [keys]}))
    assert "hunter2" not in str(error.value) + caplog.text


def test_a_secret_comes_from_the_site_file_a_file_the_environment_or_systemd(tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("SECRET", "hunter2")
    for source in ("hunter2", {"file": "secret"}, {"env": "SECRET"}, {"credential": "secret"}):
        site = parse_site({"site": "p", "operator": [{"name": "a", "token": source}]}, tmp_path / "site.toml")
        assert site.operator[0].token.reveal() == "hunter2"
        assert "hunter2" not in repr(site) + site.model_dump_json()
    with pytest.raises(InputError, match="16 or more"):
        check_channels(site)


@given(st.integers(0, 99), st.integers(0, 99), st.sampled_from(["{}h{}m", "{} H {} min", " {} hours {} minutes "]))
def test_durations_are_read_as_people_type_them(hours, minutes, form):
    assert parse_duration(form.format(hours, minutes)) == hours * 3600 + minutes * 60


@pytest.mark.parametrize("text", ["", "30", "1h30", "-1h", "1,5h", "soon", "1 month"])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(InputError, match="with a unit"):
        parse_duration(text)


@given(st.binary() | st.builds(lambda c, s: json.dumps({"command": c, "signature": s}).encode(), st.text(), st.text()))
def test_no_message_opens_without_the_token(payload):
    with pytest.raises(InputError):
        open_command(payload, [Holder("ann", OPERATOR)])
