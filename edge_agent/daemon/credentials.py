"""Passwords and certificates for the daemon's connections."""

import os
import ssl

from edge_agent.config.runtime import Http, Mqtt
from edge_agent.errors import InputError


def broker_login(mqtt: Mqtt) -> tuple[str | None, str | None]:
    """The user name and the password. They are read for each connection, so that they can be changed."""
    username = mqtt.username or os.environ.get("EDGE_AGENT_MQTT_USERNAME")
    password = mqtt.password.reveal() if mqtt.password else os.environ.get("EDGE_AGENT_MQTT_PASSWORD")
    if password and not username:
        raise InputError("mqtt: a password is given, but no username: add one")
    return username, password or None


def broker_tls(mqtt: Mqtt) -> ssl.SSLContext | None:
    if not any(address.tls for address in mqtt.addresses):
        return None
    try:
        context = ssl.create_default_context(cafile=mqtt.ca_file)
    except OSError as error:
        raise InputError(f"mqtt ca_file: {mqtt.ca_file}: {error.strerror}") from None
    return _with_certificate(context, "mqtt", mqtt) if mqtt.cert_file else context


def listener_tls(http: Http) -> ssl.SSLContext | None:
    if not http.cert_file:
        return None
    return _with_certificate(ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), "http", http)


def _with_certificate(context: ssl.SSLContext, table: str, keys: Mqtt | Http) -> ssl.SSLContext:
    assert keys.cert_file
    try:
        # The empty passphrase keeps OpenSSL from asking a terminal for one.
        context.load_cert_chain(keys.cert_file, keys.key_file, password="")
    except OSError as error:
        files = " and ".join(str(path) for path in (keys.cert_file, keys.key_file) if path)
        raise InputError(
            f"{table} cert_file: no certificate and unencrypted key in {files}: {error.strerror}"
        ) from None
    return context
