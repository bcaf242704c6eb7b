"""The files of a restore. Only the holder of the state folder's lock calls this, and every call blocks."""

import io
import os
import shutil
import time
from pathlib import Path
from typing import Any

from edge_agent.config.site import Site
from edge_agent.events import iso_time
from edge_agent.store import backup, incident_files
from edge_agent.store.backup import Records
from edge_agent.store.folder import sync_folder, write_private
from edge_agent.store.log_files import LogFiles
from edge_agent.store.merge import Merged
from edge_agent.store.model_store import Installed, ModelStore

MODELS, LOG = "models", "log"
REPLACED_KEPT = 5


class Unpacked:
    """A backup that `backup.unpack` has checked and put in `staging`."""

    def __init__(self, site: Site, staging: Path) -> None:
        self._site, self._files = site, staging / backup.FILES
        self.manifest, self.records = backup.read_unpacked(staging)
        self._models = ModelStore(site.model_copy(update={"state_dir": self._files}))
        self._notes = [f"In the backup, {self._models.damage}."] if self._models.damage else []
        self._replaced: Path | None = None

    def keep_present(self, records: Records) -> None:
        """Back up what a restore may replace. It only ever adds to the recordings and the log. Raises OSError."""
        if records.keys() - {"agent"}:
            folder, content = self._site.state_folder, io.BytesIO()
            backup.write(content, self._site.site, records, folder, lambda name: name == MODELS)
            self._replaced = folder / f"{backup.REPLACED_PREFIX}{time.time_ns() // 1_000_000}.zip"
            write_private(self._replaced, content.getvalue())
            sync_folder(folder)
            earlier = sorted(set(folder.glob(f"{backup.REPLACED_PREFIX}*.zip")) - {self._replaced})
            for old in earlier[: 1 - REPLACED_KEPT]:
                old.unlink()

    def add_files(self) -> None:
        """Those that the state folder lacks, apart from models, and the lines that its log lacks. Raises OSError."""
        LogFiles(self._site.state_folder).merge(self._files / LOG)
        self._number_recordings_first()
        for name in self.manifest.files:
            target = self._site.state_folder / name
            if name.partition("/")[0] not in (MODELS, LOG) and not os.path.lexists(target):
                target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                shutil.move(self._files / name, target)

    def _number_recordings_first(self) -> None:
        """The quota deletes the lowest numbers first, and a new gateway numbers its own recordings from 1 again."""
        ours = {path.name: about["serial"] for path, about in incident_files.folders(self._site.state_folder).items()}
        theirs = {path: about for path, about in incident_files.folders(self._files).items() if path.name not in ours}
        if ours and theirs and (overlap := max(about["serial"] for about in theirs.values()) - min(ours.values())) >= 0:
            for path, about in theirs.items():
                incident_files.write_about(path, about | {"serial": about["serial"] - overlap - 1})

    def add_models(self, store: ModelStore) -> Installed:
        """The choice of models to save: the backup's, unless this gateway has made a later one. Raises OSError."""
        ours, theirs = store.state, self._models.state.staging(None)
        if ours.pinned or not (theirs.highest > ours.highest or ours == Installed()):
            if theirs.active != ours.active:
                self._notes.append(f"Models stay at version {ours.active}. The backup has version {theirs.active}.")
            return ours
        for version in theirs.kept:
            if version != ours.active and (folder := self._models.folder(version)).is_dir():
                store.unpack(version, {path.name: path.read_bytes() for path in folder.iterdir()})
        if theirs.active != ours.active:
            self._notes.append(f"The models of version {theirs.active} are in use.")
        return theirs

    def summary(self, merged: Merged) -> dict[str, Any]:
        return {
            "made": iso_time(self.manifest.made),
            "zones": merged.zones,
            "incidents": merged.incidents,
            "notes": merged.notes + self._notes,
            "replaced": self._replaced and str(self._replaced),
        }
