"""The workspace folder that a deployment's files are uploaded to."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from databricks.sdk import WorkspaceClient
from databricks.sdk.service.workspace import ImportFormat

from agentkit.deploy.steps import if_found

_PARENT = "agentkit-deployments"
_UPLOADS_AT_ONCE = 4


def folder_of(user: str, name: str) -> str:
    """In the user's home, because anyone could change the code in a shared folder."""
    return f"/Workspace/Users/{user}/{_PARENT}/{name}"


def is_folder_of(path: str, name: str) -> bool:
    return PurePosixPath(path).match(f"/Workspace/Users/*/{_PARENT}/{name}")


def upload(client: WorkspaceClient, folder: str, files: Mapping[str, bytes]) -> None:
    """Leaves exactly `files` in the folder. The running app is not disturbed: it has a snapshot."""
    remove(client, folder)
    for parent in sorted({PurePosixPath(folder, path).parent for path in files}):
        client.workspace.mkdirs(str(parent))

    def send(path: str) -> None:
        # Any other format would turn a Python file into a notebook.
        client.workspace.upload(f"{folder}/{path}", files[path], format=ImportFormat.RAW, overwrite=True)

    with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
        list(pool.map(send, files))


def remove(client: WorkspaceClient, folder: str) -> None:
    if_found(lambda: client.workspace.delete(folder, recursive=True))
