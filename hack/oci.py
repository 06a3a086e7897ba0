"""Writes an OCI image archive whose bytes depend only on what is put in it."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

MEDIA_TYPE = "application/vnd.oci.image"


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644


# Files by their path, which has no leading slash.
Layer = Mapping[str, File]


def pack(files: Layer) -> bytes:
    """A tar of the files and their folders, all root's and dated 1970."""
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents} - {"."}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for path in sorted(folders | files.keys()):
            entry = tarfile.TarInfo(path)
            if path in folders:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(entry)
            else:
                entry.size, entry.mode = len(files[path].content), files[path].mode
                tar.addfile(entry, io.BytesIO(files[path].content))
    return packed.getvalue()


def encode(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def write(
    archive: Path,
    reference: str,
    architecture: str,
    config: Mapping[str, object],
    layers: Sequence[Layer],
) -> str:
    """Writes the image `reference`, which is NAME:TAG, and gives its manifest's digest."""
    files = {"oci-layout": File(encode({"imageLayoutVersion": "1.0.0"}))}

    def blob(kind: str, content: bytes) -> dict[str, object]:
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = File(content)
        return {
            "mediaType": f"{MEDIA_TYPE}.{kind}",
            "digest": f"sha256:{digest}",
            "size": len(content),
        }

    # Not compressed: the bytes would vary with zlib's version, and a push compresses them anyway.
    packed = [blob("layer.v1.tar", pack(layer)) for layer in layers]
    platform = {"architecture": architecture, "os": "linux"}
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in packed]}
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA_TYPE}.manifest.v1+json",
        "config": blob("config.v1+json", encode({**platform, "config": config, "rootfs": rootfs})),
        "layers": packed,
    }
    image = blob("manifest.v1+json", encode(manifest))
    names = {"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": reference}
    index = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA_TYPE}.index.v1+json",
        "manifests": [{**image, "platform": platform, "annotations": names}],
    }
    files["index.json"] = File(encode(index))
    archive.write_bytes(pack(files))
    return str(image["digest"])
