"""The Node-RED rival: a flow that smooths each sensor and compares it with a threshold."""

import json
import shutil
import subprocess
import sys

PACKAGE = "node-red@4"
SMOOTH = """
const state = context.get("state");
if (!msg.payload) return {topic: "rival/count", payload: state.count};
state.count++;
const mean = 0.8 * (state.means.get(msg.topic) ?? msg.payload.value) + 0.2 * msg.payload.value;
state.means.set(msg.topic, mean);
return mean > 10 ? {topic: "rival/alert", payload: msg.topic} : null;
"""


def command(home, folder, port):
    """Installs Node-RED in `home` if it is not there. None without Node.js."""
    if not shutil.which("npm"):
        return None
    program = home / "node_modules/node-red/red.js"
    if not program.exists():
        home.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["npm", "install", "--no-audit", "--no-fund", "--prefix", home, PACKAGE], check=True, stdout=sys.stderr
        )
    on_tab = {"z": "tab", "broker": "broker", "qos": "0"}
    flow = [
        {"id": "tab", "type": "tab"},
        {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": port, "keepalive": "3600"},
        {"id": "in", "type": "mqtt in", "topic": "plant/#", "datatype": "auto-detect", "wires": [["smooth"]]} | on_tab,
        {"id": "smooth", "type": "function", "z": "tab", "func": SMOOTH, "outputs": 1, "wires": [["out"]]}
        | {"initialize": 'context.set("state", {count: 0, means: new Map()});'},
        {"id": "out", "type": "mqtt out", "topic": ""} | on_tab,
    ]
    (folder / "flows.json").write_text(json.dumps(flow))
    settings = {"flowFile": "flows.json", "httpAdminRoot": False, "httpNodeRoot": False, "uiHost": "127.0.0.1"}
    (folder / "settings.js").write_text(f"module.exports = {json.dumps(settings | {'telemetry': {'enabled': False}})}")
    return ["node", program, "--userDir", folder, "--settings", folder / "settings.js"]
