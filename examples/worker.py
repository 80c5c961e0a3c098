"""A worker for a Weftlog queue, with only Python's standard library.

    WEFTLOG_URL=http://127.0.0.1:4620 WEFTLOG_TOKEN=... python3 worker.py TENANT QUEUE [--drain]

With --drain it ends once the queue has nothing left but dead letters.
"""

import http.client
import json
import os
import sys
import time
import traceback
import urllib.error
import urllib.parse
import urllib.request


def handle(data):
    """The job. It must be safe to repeat, and end within the queue's visibilityMs."""
    if "@" not in data["to"]:
        raise ValueError(f"{data['to']} is no address")
    print("sent to", data["to"], flush=True)


def call(url, body=None):
    """Gets, or with a body posts. It tries again through an outage or a spent quota."""
    headers = {"Authorization": "Bearer " + os.environ["WEFTLOG_TOKEN"], "Content-Type": "application/json"}
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    while True:
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code != 429 and error.code < 500:
                sys.exit(error.read().decode())
            print("trying again after", error, file=sys.stderr)
        except (OSError, http.client.HTTPException) as error:
            print("trying again after", error, file=sys.stderr)
        time.sleep(1)


def work(queue, drains):
    while True:
        messages = call(queue + "/pops", {"waitMs": 200 if drains else 20000})["messages"]
        for message in messages:
            receipts = [message["receipt"]]
            try:
                handle(message["data"])
            except Exception as error:
                failure = {"name": type(error).__name__, "message": str(error)[:8000], "stack": traceback.format_exc()[-4000:]}
                delay_ms = min(100 * 2 ** (message["attempt"] - 1), 10000)
                call(queue + "/nacks", {"receipts": receipts, "delayMs": delay_ms, "error": failure})
            else:
                call(queue + "/acks", {"receipts": receipts})
        if drains and not messages:
            depth = call(queue)
            if depth["ready"] + depth["delayed"] + depth["inFlight"] == 0:
                return


if __name__ == "__main__":
    if len(sys.argv) < 3 or "WEFTLOG_TOKEN" not in os.environ:
        sys.exit(__doc__)
    server = os.environ.get("WEFTLOG_URL", "http://127.0.0.1:4620").rstrip("/")
    tenant, name = (urllib.parse.quote(part, safe="") for part in sys.argv[1:3])
    work(f"{server}/v1/tenants/{tenant}/queues/{name}", "--drain" in sys.argv[3:])
