"""The finished rows of a scan, kept beside its output until that is written, so that a killed scan can go on."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.inference.scan import Row
from skyspot.inference.seams import Seam

# Each commit survives a kill without waiting for the disk. The lock lasts until the journal is closed.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS scan (settings TEXT, replaces TEXT);
CREATE TABLE IF NOT EXISTS rows (
    scene TEXT, rows_done INTEGER, fraction REAL, ground BLOB, objects BLOB, views BLOB, tiles BLOB,
    PRIMARY KEY (scene, rows_done)
);
COMMIT;
"""
_COLUMNS = "rows_done, fraction, ground, objects, views, tiles"


class Journal:
    """Rows by scene. A scene's key is any text that changes whenever its rows would."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.discarded = False

    @property
    def is_empty(self) -> bool:
        return self._database.execute("SELECT 1 FROM rows").fetchone() is None

    @property
    def beginning(self) -> tuple[str, str] | None:
        """What `begin` was given."""
        return self._database.execute("SELECT settings, replaces FROM scan").fetchone()

    def begin(self, settings: str, replaces: str) -> None:
        """Forget everything, and note the new scan's settings and which earlier output it may replace."""
        with self._database:
            self._database.execute("DELETE FROM rows")
            self._database.execute("DELETE FROM scan")
            self._database.execute("INSERT INTO scan VALUES (?, ?)", (settings, replaces))

    def discard(self) -> None:
        """Have the journal deleted when it is closed. Unlike deleting rows, this needs no free space."""
        self.discarded = True

    def add(self, scene: str, row: Row) -> None:
        seam = row.seam
        values = (
            seam.rows_done,
            row.fraction,
            row.ground.wkb,
            _pack(row.objects),
            _pack(seam.views),
            seam.tiles.tobytes(),
        )
        with self._database:
            self._database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", (scene, *values))

    def last_row(self, scene: str) -> Row | None:
        return next(self._select(scene, "DESC LIMIT 1"), None)

    def rows(self, scene: str) -> Iterator[Row]:
        return self._select(scene, "ASC")

    def _select(self, scene: str, order: str) -> Iterator[Row]:
        query = f"SELECT {_COLUMNS} FROM rows WHERE scene = ? ORDER BY rows_done {order}"
        for rows_done, fraction, ground, objects, views, tiles in self._database.execute(query, (scene,)):
            seam = Seam(rows_done, _unpack(views), np.frombuffer(tiles, np.int64))
            yield Row(_unpack(objects), shapely.from_wkb(ground), seam, fraction)


def journal_path(out: Path) -> Path:
    return out.with_name(f".{out.name}.unfinished")


@contextmanager
def open_journal(out: Path) -> Iterator[Journal]:
    """Open or make the journal of the scan that writes `out`. It is deleted on closing if it is empty or discarded."""
    path = journal_path(out)
    worthless = not path.exists()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(_SCHEMA)
            journal = Journal(database)
            try:
                yield journal
            finally:
                worthless = journal.discarded or journal.is_empty
    except (sqlite3.DatabaseError, OSError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            worthless = False
            raise SkyspotError(
                f"{out} is being written by another scan. Wait for it, or choose another name."
            ) from error
        cause = getattr(error, "strerror", None) or error
        raise SkyspotError(
            f"{out}: the scan's progress could not be kept in {path.name}: {cause}. "
            "Check the folder, its permissions and the free space; if that file is damaged, delete it."
        ) from error
    finally:
        if worthless and path.exists():
            path.unlink()
            path.with_name(f"{path.name}-wal").unlink(missing_ok=True)


def _pack(objects: Detections) -> bytes:
    shapes = objects.boxes if objects.corners is None else np.hstack([objects.boxes, objects.corners.reshape(-1, 8)])
    packed = io.BytesIO()
    np.save(packed, np.column_stack([objects.scores, objects.labels, shapes]))
    return packed.getvalue()


def _unpack(packed: bytes) -> Detections:
    table = np.load(io.BytesIO(packed))
    corners = table[:, 6:].reshape(-1, 4, 2) if table.shape[1] > 6 else None
    return Detections(table[:, 2:6], table[:, 0], table[:, 1], corners=corners)
