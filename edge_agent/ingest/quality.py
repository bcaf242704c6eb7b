"""The columns in which a historian marks a value as bad."""

import re

import numpy as np

from edge_agent.ingest.cells import group
from edge_agent.ingest.series import split_unit
from edge_agent.ingest.table_reader import Block, TableReader, column_key

_NAME = re.compile(r"(?:(.{1,300}?)[ _.:/-]{0,3})??\(?(?:(?:opc|data)[ _]?)?(?:quality|status)(?:[ _]?code)?\)?")
_WORD = re.compile(r"good|uncertain|bad")
OPC_GOOD, OPC_BAD_BELOW = "192", 64


class Qualities:
    """Historians number qualities differently, and 0 may be good. So numbers count only where OPC's 192 shows."""

    def __init__(self, table: TableReader, free: dict[str, int], value: int | None) -> None:
        """`free` are the columns that no sensor is named after, and `value` is a long table's column of values."""
        self._table = table
        named = ((split_unit(key)[0], index) for index, key in enumerate(table.keys) if key not in free)
        owners = {re.sub(r"[ _.]value$", "", name): index for name, index in named}
        self.judged: dict[int, int] = {}
        """For each column of qualities, the column of its values."""
        for key, index in free.items():
            # A bare Quality beside several measurements may be the air's, which is bad in a fire.
            if (name := _NAME.fullmatch(key)) and (owner := owners.get(name[1]) if name[1] else value) is not None:
                self.judged[index] = owner
        self._numbered = {at for at in self.judged for row in table.sample if row[at : at + 1] == [OPC_GOOD]}
        worded = {
            at for at in self.judged for row in table.sample if _WORD.match(column_key("".join(row[at : at + 1])))
        }
        self.understood = self._numbered | worded
        """The others are reported as left out."""

    def strike_out_bad(self, block: Block) -> Block:
        """With a word for an invalid reading in the place of each bad value."""
        for index, owner in self.judged.items():
            cells = block.column(index)
            firsts, groups = group(len(cells), cells.signature())
            is_bad = np.array([self._is_bad(column_key(cell), index) for cell in cells.at(firsts).strings()])
            if is_bad.any():
                block = block._replace(cells=block.cells.replaced((is_bad[groups], owner), "bad"))
                note = f"values that {self._table.header[index]!r} marks as bad are invalid readings"
                self._table.notes += [note] * (note not in self._table.notes)
        return block

    def _is_bad(self, cell: str, index: int) -> bool:
        if index in self._numbered and cell.isdecimal():
            return float(cell) < OPC_BAD_BELOW
        return cell.startswith("bad")
