"""Files that are often mistaken for a model or its weights, and what to do with each."""

import re
import zipfile
from pathlib import Path

_FROM_TORCH = "export the model with torch.onnx.export, or torch.export.save as a .pt2 file, first"
_FROM_TENSORFLOW = "convert it to TFLite, TF.js or ONNX first"

# By how they begin. A download may leave these in place of any file.
_PLACEHOLDERS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch it",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)": "is a web page; download the raw file instead",
}
_OTHER_FORMATS = {
    rb"\x89HDF": f"is an HDF5 file, such as a Keras model; {_FROM_TENSORFLOW}",
    rb"\x80[\x02-\x05]": f"is a pickle, such as a PyTorch checkpoint; {_FROM_TORCH}",
    rb'.{4}\0{4}\{"': "is a safetensors checkpoint, with no graph; give the folder or the hf: name that has its config",
    rb"GGUF": "is a GGUF checkpoint, which has weights but no graph; export the model to ONNX first",
    rb".{4}ORTM": "is in onnxruntime's own format; give the .onnx file that it was made from",
    rb"\x93NUMPY": "is a numpy array, not a model; an array goes after --input NAME=",
    rb"\x1f\x8b": "is compressed with gzip; unpack it first",
}
# Archives and folders, by a file that they hold.
_MEMBERS = {
    "data.pkl": f"is a PyTorch checkpoint; {_FROM_TORCH}",
    "model.weights.h5": f"is a Keras model; {_FROM_TENSORFLOW}",
    "saved_model.pb": f"is a TensorFlow SavedModel; {_FROM_TENSORFLOW}",
}


def placeholder(start: bytes) -> str | None:
    return _match(_PLACEHOLDERS, start)


def lookalike(path: Path, start: bytes) -> str | None:
    """The rest of a sentence about the path, unless it may be a model. A folder has no `start`."""
    if path.is_dir():
        found = (what for name, what in _MEMBERS.items() if (path / name).exists())
        return next(found, "is a folder with no model.json or config.json; give the path of a model file")
    if start.startswith(b"PK\x03\x04"):
        names = _archive_names(path)
        found = (what for name, what in _MEMBERS.items() if name in names)
        return next(found, "is a zip archive; unpack it, or if it is a PyTorch or Keras checkpoint, export it to ONNX")
    if path.name == "saved_model.pb" and start.startswith(b"\x08\x01\x12"):
        return _MEMBERS[path.name]
    return placeholder(start) or _match(_OTHER_FORMATS, start)


def _match(patterns: dict[bytes, str], start: bytes) -> str | None:
    return next((what for pattern, what in patterns.items() if re.match(pattern, start, re.DOTALL)), None)


def _archive_names(path: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return set()
