"""Workspace files for the stand-in workspace."""

from email.parser import BytesParser
from email.policy import HTTP
from pathlib import PurePosixPath

from tests.support.workspace import Refusal

_API = "/api/2.0/workspace"


class Files:
    """`contents` holds every file by its path. A user may change nothing in another's home."""

    def __init__(self, workspace):
        self.contents = {}
        self.folders = set()
        workspace.route("POST", f"{_API}/mkdirs", self._make_folder)
        workspace.route("POST", f"{_API}/import", self._import)
        workspace.route("POST", f"{_API}/delete", self._delete)

    def under(self, folder):
        """Contents by relative path."""
        inside = {path: content for path, content in self.contents.items() if path.startswith(f"{folder}/")}
        return {path.removeprefix(f"{folder}/"): content for path, content in inside.items()}

    def _make_folder(self, call):
        path = PurePosixPath(_writable(call, call.json["path"]))
        lineage = {str(each) for each in (path, *path.parents)}
        if lineage & self.contents.keys():
            raise Refusal(400, "RESOURCE_ALREADY_EXISTS", f"A file is in the way of {path}.")
        self.folders |= lineage

    def _import(self, call):
        head = f"Content-Type: {call.headers['Content-Type']}\r\n\r\n".encode()
        parts = BytesParser(policy=HTTP).parsebytes(head + call.body).iter_parts()
        form = {part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in parts}
        path = _writable(call, form["path"].decode())
        if path.rpartition("/")[0] not in self.folders:
            raise Refusal(404, "RESOURCE_DOES_NOT_EXIST", f"The parent folder of {path} does not exist.")
        if path in self.folders or (path in self.contents and "overwrite" not in form):
            raise Refusal(400, "RESOURCE_ALREADY_EXISTS", f"{path} already exists.")
        # In any other format it would be a notebook, which an app does not see as a file.
        if form.get("format") == b"RAW":
            self.contents[path] = form["content"]

    def _delete(self, call):
        folder = _writable(call, call.json["path"])
        if folder not in self.folders:
            raise Refusal(404, "RESOURCE_DOES_NOT_EXIST", f"Path ({folder}) doesn't exist.")
        if self.under(folder) and not call.json.get("recursive"):
            raise Refusal(400, "DIRECTORY_NOT_EMPTY", f"Folder ({folder}) is not empty.")
        for path in self.under(folder):
            del self.contents[f"{folder}/{path}"]
        self.folders = {each for each in self.folders if not f"{each}/".startswith(f"{folder}/")}


def _writable(call, path):
    if not path.startswith(f"/Workspace/Users/{call.user}/"):
        raise Refusal(403, "PERMISSION_DENIED", f"{call.user} does not have Manage permissions on {path}.")
    return path
