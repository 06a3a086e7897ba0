"""The conformance suite's hooks, which reach the cloud behind the provider's back.

Usage: hooks.py DATABASE. Each line of standard input is a call, and is answered with one line.
"""

import json
import sqlite3
import sys
import uuid
from typing import Any

from cloud import Server, transaction


def add(db: sqlite3.Connection, server: Server) -> dict[str, object]:
    db.execute("INSERT INTO servers VALUES (?, ?, ?, ?, ?, ?)", server)
    return {"providerId": f"sqlite://{server.id}"}


def server_of(db: sqlite3.Connection, holder: dict[str, str]) -> Server:
    query = "SELECT * FROM servers WHERE 'sqlite://' || id = ?"
    return Server(*db.execute(query, [holder["providerId"]]).fetchone())


def answer(db: sqlite3.Connection, line: dict[str, Any], cluster: str) -> dict[str, object]:
    new_id = str(uuid.uuid4())
    match line["call"]:
        case "start":
            return {"hooks": ["inventory", "faults", "plant", "vanish", "duplicate", "copy"]}
        case "inventory":
            return {"instances": [row[0] for row in db.execute("SELECT id FROM servers")]}
        case "arm":
            db.execute("INSERT INTO outage VALUES (?, ?, NULL)", [line["nth"], line["moment"]])
        case "fired":
            return {"failed": db.execute("SELECT max(failed) FROM outage").fetchone()[0]}
        case "disarm":
            db.execute("DELETE FROM outage")
        case "plant":
            return add(db, Server(new_id, "small", cluster, line["machine"]["name"], None, None))
        case "vanish":
            db.execute("DELETE FROM servers WHERE id = ?", [server_of(db, line["machine"]).id])
        case "duplicate":
            add(db, server_of(db, line["machine"])._replace(id=new_id, made_as=new_id))
        case "copy":
            return add(db, server_of(db, line["machine"])._replace(id=new_id))
        case "removeCopy":
            db.execute("DELETE FROM servers WHERE 'sqlite://' || id = ?", [line["providerId"]])
        case other:
            return {"error": f"there is no call {other}"}
    return {}


def main() -> None:
    cluster = ""
    for line in map(json.loads, sys.stdin):
        cluster = line.get("clusterId", cluster)
        with transaction(sys.argv[1]) as db:
            reply = answer(db, line, cluster)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
