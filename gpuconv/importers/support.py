"""Lists what each importer's table holds."""


def supported(format: str) -> dict[str, list[str]]:
    """The operators of one format, in groups. An importer is loaded only if it is asked about."""
    if format == "onnx":
        from gpuconv.importers.onnx.support import supported_operators

        groups: dict[str, list[str]] = {}
        for domain, name in supported_operators():
            groups.setdefault(f"onnx {domain}".strip(), []).append(name)
        return groups
    if format == "tflite":
        from gpuconv.importers.tflite.operators import OPERATORS

        return {format: sorted(OPERATORS)}
    if format == "tfjs-graph":
        from gpuconv.importers.tfjs.graph.flow import SUPPORTED

        return {format: sorted(SUPPORTED)}
    from gpuconv.importers.tfjs.layers import LAYERS, MODELS

    return {format: sorted({*LAYERS, *MODELS, "InputLayer"} - {"WithMask"})}
