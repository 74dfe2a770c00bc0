"""A GeoPackage layer's R-tree, packed in bulk.

Inserting boxes one by one takes longer than all the rest of writing a layer. So, as GDAL does, this fills the tables
behind SQLite's R-tree directly. Their layout is part of SQLite's stable file format, and `rtreecheck()` verifies it.
"""

import math
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

CELL = np.dtype([("id", ">i8"), ("bounds", ">f4", (4,))])  # xmin, xmax, ymin, ymax
NODE_HEAD = struct.Struct(">HH")  # the tree's depth (in the root only), and the number of cells
ROOT = 1
PACKED_TOGETHER = 2000  # fewer features than this wait for more


@contextmanager
def adding_to_index(database: sqlite3.Connection, table: str) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
    """Yield `add(ids, boxes)` for an existing layer, in place of its insert trigger, which only GDAL can run."""
    name = f"rtree_{table}_geom"
    trigger = database.execute("SELECT sql FROM sqlite_master WHERE name = ?", (f"{name}_insert",)).fetchone()
    if trigger is None:  # the user has removed the index
        yield lambda ids, boxes: None
        return

    def add(ids: np.ndarray, boxes: np.ndarray) -> None:
        rows = zip(ids.tolist(), *boxes.T[[0, 2, 1, 3]].tolist(), strict=True)
        database.executemany(f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?)", rows)

    database.execute(f"DROP TRIGGER {name}_insert")
    yield add
    database.execute(trigger[0])


class SpatialIndex:
    """Packs leaves batch by batch, so that it remembers one box for each leaf and not for each feature.

    Every node but the root is at least half full: SQLite's deletion breaks on a node that has a single child.
    """

    def __init__(self, database: sqlite3.Connection, table: str) -> None:
        self._database = database
        self._table = table
        self._name = f"rtree_{table}_geom"
        database.execute(f"CREATE VIRTUAL TABLE {self._name} USING rtree(id, minx, maxx, miny, maxy)")
        (self._node_bytes,) = database.execute(f"SELECT length(data) FROM {self._name}_node").fetchone()
        self._capacity = (self._node_bytes - NODE_HEAD.size) // CELL.itemsize
        self._next_node = ROOT + 1
        self._leaves: list[np.ndarray] = []
        self._waiting = np.empty(0, CELL)

    def add(self, ids: np.ndarray, boxes: np.ndarray) -> None:
        """Index features by their (N, 4) xmin, ymin, xmax, ymax."""
        cells = np.empty(len(ids), CELL)
        cells["id"] = ids
        outwards = np.array([-np.inf, np.inf, -np.inf, np.inf], np.float32)
        cells["bounds"] = np.nextafter(boxes[:, [0, 2, 1, 3]].astype(np.float32), outwards)
        self._waiting = np.concatenate([self._waiting, cells], dtype=CELL)
        if len(self._waiting) >= PACKED_TOGETHER:
            ready, self._waiting = np.split(self._waiting, [-self._capacity])
            self._leaves.append(self._pack(ready, depth=0))

    def finish(self) -> None:
        """Join the leaves into a tree, and add the triggers that keep it true when the layer is edited."""
        cells, depth = self._waiting, 0
        if self._leaves:
            cells, depth = np.concatenate([*self._leaves, self._pack(cells, depth)], dtype=CELL), 1
        while len(cells) > self._capacity:
            cells, depth = self._pack(cells, depth), depth + 1
        self._database.execute(f"REPLACE INTO {self._name}_node VALUES (?, ?)", (ROOT, self._node(cells, depth)))
        self._link(depth, cells["id"], np.full(len(cells), ROOT))
        self._add_triggers()

    def _pack(self, cells: np.ndarray, depth: int) -> np.ndarray:
        """Store cells in new nodes, neighbours together (sort-tile-recursive), and return a cell for each node."""
        count = math.ceil(len(cells) / self._capacity)
        node_of_cell = np.arange(len(cells)) * count // len(cells)
        starts = node_of_cell.searchsorted(np.arange(count))
        cells = cells[np.argsort(cells["bounds"][:, 0])]
        strips = node_of_cell // math.isqrt(count)
        cells = cells[np.lexsort((cells["bounds"][:, 2], strips))]
        nodes = np.empty(count, CELL)
        nodes["id"] = self._next_node + np.arange(count)
        nodes["bounds"][:, 0::2] = np.minimum.reduceat(cells["bounds"][:, 0::2], starts)
        nodes["bounds"][:, 1::2] = np.maximum.reduceat(cells["bounds"][:, 1::2], starts)
        self._next_node += count
        blobs = map(self._node, np.split(cells, starts[1:]))
        rows = zip(nodes["id"].tolist(), blobs, strict=True)
        self._database.executemany(f"INSERT INTO {self._name}_node VALUES (?, ?)", rows)
        self._link(depth, cells["id"], nodes["id"][node_of_cell])
        return nodes

    def _node(self, cells: np.ndarray, depth: int = 0) -> bytes:
        return (NODE_HEAD.pack(depth, len(cells)) + cells.tobytes()).ljust(self._node_bytes, b"\0")

    def _link(self, depth: int, children: np.ndarray, parents: np.ndarray) -> None:
        links = "parent" if depth else "rowid"
        order = np.argsort(children)
        rows = zip(children[order].tolist(), parents[order].tolist(), strict=True)
        self._database.executemany(f"INSERT INTO {self._name}_{links} VALUES (?, ?)", rows)

    def _add_triggers(self) -> None:
        """Those of GeoPackage 1.3, annex F.3. The program that edits the layer supplies the ST_ functions."""
        present = "(NEW.geom NOT NULL AND NOT ST_IsEmpty(NEW.geom))"
        bounds = "ST_MinX(NEW.geom), ST_MaxX(NEW.geom), ST_MinY(NEW.geom), ST_MaxY(NEW.geom)"
        put = f"INSERT OR REPLACE INTO {self._name} VALUES (NEW.fid, {bounds});"
        drop = f"DELETE FROM {self._name} WHERE id = OLD.fid;"
        drop_both = f"DELETE FROM {self._name} WHERE id IN (OLD.fid, NEW.fid);"
        triggers = {
            "insert": ("INSERT", present, put),
            "update1": ("UPDATE OF geom", f"OLD.fid = NEW.fid AND {present}", put),
            "update2": ("UPDATE OF geom", f"OLD.fid = NEW.fid AND NOT {present}", drop),
            "update3": ("UPDATE", f"OLD.fid != NEW.fid AND {present}", drop + put),
            "update4": ("UPDATE", f"OLD.fid != NEW.fid AND NOT {present}", drop_both),
            "delete": ("DELETE", "OLD.geom NOT NULL", drop),
        }
        for suffix, (event, condition, action) in triggers.items():
            self._database.execute(
                f"CREATE TRIGGER {self._name}_{suffix} AFTER {event} ON {self._table} "
                f"WHEN {condition} BEGIN {action} END"
            )
