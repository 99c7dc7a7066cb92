"""The TF.js importer, for graph models and layers models."""

import json
from pathlib import Path

from gpuconv.errors import ModelError
from gpuconv.importers.tfjs.graph import import_graph
from gpuconv.importers.tfjs.layers import import_layers
from gpuconv.importers.tfjs.weights import read_weights
from gpuconv.ir.graph import Graph
from gpuconv.options import Interface

__all__ = ["import_tfjs"]


def import_tfjs(path: Path, interface: Interface) -> Graph:
    try:
        model = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise ModelError(f"{path} is cut short or is not JSON; export or download it again") from None
    topology = model.get("modelTopology")
    if not isinstance(topology, dict):
        raise ModelError(f"{path} is not a TF.js model: it has no modelTopology; give the path of model.json")
    try:
        weights = read_weights(model.get("weightsManifest") or [], path.parent)
        if "node" in topology:
            return import_graph(model, weights, interface)
        return import_layers(topology, weights, interface)
    except RecursionError:
        raise ModelError("the model's functions or layers refer to themselves, or nest too deeply") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, StopIteration) as error:
        # JSON of the wrong structure surfaces as these.
        raise ModelError(f"{path} is not a valid TF.js model ({error!r}); export it again") from error
