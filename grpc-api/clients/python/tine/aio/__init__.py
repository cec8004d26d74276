"""The client's classes, and as functions the methods of a client that follows the environment."""
from ._administration import Engine, Pools, Secrets, Tokens
from ._client import Client
from ._entries import Image, Recording
from ._files import Files, SnapshotFiles
from ._processes import Attachment, Process
from ._sessions import Connection, Console, View
from ._streams import Stream
from ._vms import Forks, Snapshot, Vm

__all__ = [
    "Attachment", "Client", "Connection", "Console", "Engine", "Files", "Forks", "Image", "Pools",
    "Process", "Recording", "Secrets", "Snapshot", "SnapshotFiles", "Stream", "Tokens", "View",
    "Vm",
    "audit", "build_image", "create", "diff", "engine", "events", "export_bundle", "get",
    "get_image", "get_recording", "get_snapshot", "get_vm", "import_bundle", "import_image",
    "list_images", "list_recordings", "list_snapshots", "list_vms", "patch", "pools", "remove",
    "save_capture", "secrets", "tokens", "update_image", "verify_bundle",
]

_default = Client()

audit = _default.audit
build_image = _default.build_image
create = _default.create
diff = _default.diff
engine = _default.engine
events = _default.events
export_bundle = _default.export_bundle
get = _default.get
get_image = _default.get_image
get_recording = _default.get_recording
get_snapshot = _default.get_snapshot
get_vm = _default.get_vm
import_bundle = _default.import_bundle
import_image = _default.import_image
list_images = _default.list_images
list_recordings = _default.list_recordings
list_snapshots = _default.list_snapshots
list_vms = _default.list_vms
patch = _default.patch
pools = _default.pools
remove = _default.remove
save_capture = _default.save_capture
secrets = _default.secrets
tokens = _default.tokens
update_image = _default.update_image
verify_bundle = _default.verify_bundle
