"""Packs the running copy of this package as a wheel. It is on no index, so projects and apps must carry it."""

import base64
import hashlib
import io
import re
import zipfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from agentkit.deploy.requirements import DISTRIBUTION
from agentkit.store.migrations.schema import MIGRATIONS, SQL

_PACKAGE = Path(__file__).resolve().parents[1]
_TAGS = "Wheel-Version: 1.0\nGenerator: agentkit\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Wheel:
    file_name: str
    content: bytes


def pack_self() -> Wheel:
    files = {**_read(_PACKAGE, "agentkit"), **_read(MIGRATIONS, "agentkit/_migrations"), **_read(SQL, "agentkit/_sql")}
    installed = distribution(DISTRIBUTION)
    # pip keeps an installed package of the same version, so other code must have another version.
    listing = "".join(_record(name, files[name]) for name in sorted(files))
    version = f"{installed.version.partition('+')[0]}+g{hashlib.sha256(listing.encode()).hexdigest()[:12]}"
    stem = f"{DISTRIBUTION.replace('-', '_')}-{version}"
    description = {
        "METADATA": re.sub(r"(?m)^Version: .*", f"Version: {version}", installed.read_text("METADATA") or "", count=1),
        "entry_points.txt": installed.read_text("entry_points.txt") or "",
        "WHEEL": _TAGS,
    }
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in description.items()}
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join([*(_record(name, files[name]) for name in sorted(files)), f"{record},,\n"]).encode()
    return Wheel(f"{stem}-py3-none-any.whl", _zip(files))


def _read(folder: Path, place: str) -> dict[str, bytes]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.parent.name != "__pycache__")
    return {f"{place}/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths}


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def _zip(files: dict[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in sorted(files.items()):
            writer.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # undated, so the same every time
    return archive.getvalue()
