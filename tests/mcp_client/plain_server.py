"""A stdio server with no SDK: it starts at once, and misbehaves as its one JSON argument says."""

import json
import os
import signal
import subprocess
import sys
import time

plan = json.loads(sys.argv[1])
listed = plan.get("tools", ["echo"])
tools = [
    {"name": t, "inputSchema": {"type": "object"}} if isinstance(t, str) else t for t in listed
]


def note(name, text):
    with open(name, "a") as file:
        file.write(f"{text}\n")


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value, ensure_ascii=False)}]}


def call(name, arguments):
    note("calls", name)
    if "exit" in arguments:
        trace = [
            "Error: out of memory",
            *["    at run (server.js:1:1)"] * 4,
            "}",
            "",
            "Node.js v22",
        ]
        print(*trace, sep="\n", file=sys.stderr, flush=True)
        os._exit(arguments["exit"])
    if "ask" in arguments:
        print(json.dumps({"jsonrpc": "2.0", "id": "mine", **arguments["ask"]}), flush=True)
        return text(
            next(reply for reply in map(json.loads, sys.stdin) if reply.get("id") == "mine")
        )
    if "flood" in arguments:
        sys.stdout.write("{" * arguments["flood"])
    if "cut" in arguments:
        return text("half \ud83d")
    if "env" in arguments:
        return text([os.environ.get(name) for name in arguments["env"]] + sys.argv[2:])
    return None if "hang" in arguments else arguments.get("result") or text([name, arguments])


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": plan.get("version", "2024-11-05"),
            "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
            "serverInfo": {"name": "plain", "version": "1"},
            "instructions": plan.get("instructions", ""),
        }
    if method == "tools/list":
        at, size = int(params.get("cursor", 0)), plan.get("page", len(tools))
        following = str(at + size) if at + size < len(tools) else plan.get("last_cursor")
        return {"tools": tools[at : at + size], "nextCursor": following}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    if method == "prompts/list" and "prompt" in plan:
        return {"prompts": [{"name": plan["prompt"]}]}
    if method == "prompts/get":
        return {"messages": [{"role": "user", "content": {"type": "text", "text": "Back up."}}]}
    raise KeyError(method)


note("pids", os.getpid())
if plan.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("pids", subprocess.Popen(["sleep", "300"], start_new_session=True).pid)
while plan.get("gate") and not os.path.exists(plan["gate"]):
    time.sleep(0.01)
for _ in range(plan.get("noise", 0)):
    sys.stderr.write("noise " * 10_000 + "\n")
print('Listening on stdio\n{"level": "info"}', flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if raw := (message.get("params") or {}).get("arguments", {}).get("raw"):
        print(f'{{"jsonrpc": "2.0", "id": {json.dumps(message["id"])}, {raw}}}', flush=True)
        continue
    if "method" not in message:
        if message["id"] == "roots":
            note("calls", f"{len(message['result']['roots'])} roots")
        continue
    if plan.get("roots") and message["method"].endswith(("/initialized", "/list_changed")):
        print('{"jsonrpc": "2.0", "id": "roots", "method": "roots/list"}', flush=True)
    if message["method"] == "notifications/cancelled":
        note("calls", "cancelled")
    if message["method"] == plan.get("fails"):
        error = {"code": -32603, "message": "The database is down"}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": error}), flush=True)
    elif "id" in message:
        try:
            reply = {"result": answer(message["method"], message.get("params") or {})}
        except KeyError:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        if reply != {"result": None}:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
if plan.get("stubborn"):
    time.sleep(300)
