"""Stands for a cloud and its SDK. The cloud is an SQLite database, and its servers are rows."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

PASSWORD = b"correct horse battery"
SCHEMA = """
CREATE TABLE IF NOT EXISTS servers (id TEXT PRIMARY KEY, type, cluster, name, uid, made_as);
CREATE TABLE IF NOT EXISTS outage (countdown, moment, failed);
"""


class Server(NamedTuple):
    """All but the ID and the type are tags, which a copy of the server inherits."""

    id: str
    type: str
    cluster: str
    name: str
    uid: str | None
    made_as: str | None


class CloudError(Exception):
    """Its argument is the cloud's code: WrongPassword, NoSuchType or InternalError."""


@contextmanager
def transaction(database: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(database, timeout=20)) as db, db:
        db.executescript(SCHEMA)
        yield db


class Cloud:
    def __init__(self, database: str, password: bytes) -> None:
        self.database = database
        self.password = password

    def sign_in(self) -> None:
        if self.password != PASSWORD:
            raise CloudError("WrongPassword")

    def request(self, name: str, sql: str, *values: object) -> list[Server]:
        """One request to the cloud. It fails if hooks.py has planned an outage for it."""
        self.sign_in()
        with transaction(self.database) as db:
            db.execute("UPDATE outage SET countdown = countdown - 1")
            db.execute("UPDATE outage SET failed = ? WHERE countdown = 0", [name])
            outage = db.execute("SELECT moment FROM outage WHERE countdown = 0").fetchone()
            rows = [] if outage == ("before",) else db.execute(sql, values).fetchall()
        if outage:
            raise CloudError("InternalError")
        return [Server(*row) for row in rows]

    def search(self, uid: str, name: str) -> list[Server]:
        return self.request("search", "SELECT * FROM servers WHERE uid = ? OR name = ?", uid, name)

    def require_type(self, name: str) -> None:
        self.sign_in()
        if name not in ("small", "large"):
            raise CloudError("NoSuchType")

    def launch(self, server: Server) -> None:
        """Does nothing if a server has that ID already."""
        self.require_type(server.type)
        self.request("launch", "INSERT OR IGNORE INTO servers VALUES (?, ?, ?, ?, ?, ?)", *server)

    def tag(self, server: Server, uid: str) -> None:
        self.request("tag", "UPDATE servers SET uid = ?, made_as = id WHERE id = ?", uid, server.id)

    def remove(self, server: Server) -> None:
        self.request("remove", "DELETE FROM servers WHERE id = ?", server.id)
