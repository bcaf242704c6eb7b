"""Excel and OpenDocument workbooks. Each sheet is turned into a CSV file, so that one reader serves both.

A workbook of a few hundred bytes can describe gigabytes of cells, and calamine aborts when memory runs out. So this
module runs as a process of its own, with a limit on its memory.
"""

import csv
import json
import resource
import subprocess
import sys
import zipfile
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from edge_agent.errors import InputError

MAX_UNPACKED_BYTES = 512 << 20  # a full sheet of ten columns takes about two thirds of this
MAX_CELLS = 25_000_000
MAX_MEMORY_BYTES = 2 << 30
ADVICE = "delete what lies beyond the table, or save it as CSV"


def save_sheets(path: Path, folder: Path) -> dict[str, Path]:
    """Each sheet's name and its CSV file in `folder`, with a line for each row. Raises InputError."""
    command = [sys.executable, "-P", "-m", __name__, str(path), str(folder)]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode < 0:
        raise InputError(f"{path}: a workbook may take at most {MAX_MEMORY_BYTES >> 30} GiB of memory: {ADVICE}")
    if ended.returncode:
        raise InputError(f"{path}: {ended.stderr.strip().splitlines()[-1]}")
    return {name: folder / f"{number}.csv" for number, name in enumerate(json.loads(ended.stdout))}


def _convert(path: Path, folder: Path) -> list[str]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"a workbook may unpack to at most {MAX_UNPACKED_BYTES >> 20} MiB: save it as CSV")
    with path.open("rb"), CalamineWorkbook.from_path(path) as workbook:  # open words a missing file's error better
        names = [about.name for about in workbook.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
        cells = 0
        for number, name in enumerate(names):
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if (cells := cells + sheet.height * sheet.width) > MAX_CELLS:
                raise InputError(f"a workbook may span at most {MAX_CELLS:,} cells: {ADVICE}")
            _save(sheet, folder / f"{number}.csv")
    return names


def _save(sheet: CalamineSheet, path: Path) -> None:
    rows = (map(_text, row) for row in (sheet.iter_rows(preserve_errors=True) if sheet.height else ()))
    with path.open("w", encoding="utf-8", newline="") as file:
        if sheet.width == 1:  # a CSV file that a spreadsheet opened without splitting it
            file.writelines("".join(row) + "\n" for row in rows)
        else:
            csv.writer(file, lineterminator="\n").writerows(rows)


@lru_cache(maxsize=1 << 16)  # a sensor gives the same values again and again
def _number(cell: float) -> str:
    text = str(int(cell)) if cell.is_integer() else repr(cell)
    return text + "0" * (text[-4:-3] == ".")  # 1.2340 cannot be taken for a number with a thousands separator


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return _number(cell)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return " ".join((cell.value if isinstance(cell, CellError) else str(cell)).splitlines())


def _main() -> None:
    for limit, most in ((resource.RLIMIT_DATA, MAX_MEMORY_BYTES), (resource.RLIMIT_CORE, 0)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    try:
        json.dump(_convert(Path(sys.argv[1]), Path(sys.argv[2])), sys.stdout)
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(error.strerror or str(error))
    except (CalamineError, zipfile.BadZipFile) as error:
        sys.exit(f"cannot be read as a workbook: {error}")


if __name__ == "__main__":
    _main()
