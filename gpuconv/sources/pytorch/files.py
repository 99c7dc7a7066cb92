"""Writes an exported graph."""

from pathlib import Path

import onnx_ir


def save(model: onnx_ir.Model, path: Path) -> None:
    """Nodes take their modules' names, for profiles and --keep-fp32, and lose the paths of this machine's files."""
    for node in onnx_ir.traversal.RecursiveGraphIterator(model.graph):
        scopes = [part.partition(":")[0] for part in node.metadata_props.get("namespace", "").split("/")]
        if len(scopes) > 1 and scopes[-2]:
            node.name = f"{scopes[-2].removeprefix('model.')}/{(node.name or '').removeprefix('node_')}"
        node.metadata_props.clear()
    onnx_ir.save(model, path, external_data=f"{path.name}.data")
