"""Each mode of onnxruntime's quantisers and of its transformer optimiser, as a function from one file to another."""

from functools import partial

import onnx
from onnxruntime import quantization as q
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

EXTRAS = {
    "EnableSubgraph": True,
    "ForceQuantizeNoInputCheck": True,  # or Where is left in floats
    "DefaultTensorType": onnx.TensorProto.FLOAT,  # fused operators hide their types
}


class Samples(q.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def dynamic(source, target, feed, **options):
    """Seven bits, since onnxruntime's AVX2 kernels saturate with eight."""
    q.quantize_dynamic(source, target, reduce_range=True, extra_options=EXTRAS, **options)


def static(source, target, feed, form, activations, weights, **options):
    types = {"activation_type": activations, "weight_type": weights, "reduce_range": weights == QuantType.QInt8}
    q.quantize_static(source, target, Samples(feed), form, extra_options=EXTRAS, **types, **options)


def n_bits(source, target, feed, config=nbits.DefaultWeightOnlyQuantConfig, bits=4, **options):
    settings = config(**options) if config is nbits.RTNWeightOnlyQuantConfig else config(bits=bits, **options)
    model = onnx.version_converter.convert_version(onnx.load(source), 21)  # the quantiser only changes the label
    quantizer = nbits.MatMulNBitsQuantizer(model, bits=bits, block_size=32, algo_config=settings)
    quantizer.process()
    onnx.save(getattr(quantizer.model, "model", quantizer.model), target)


def bnb4(source, target, feed, kind):
    quantizer = MatMulBnb4Quantizer(onnx.load(source), kind, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


QDQ, OPERATORS = partial(static, form=QuantFormat.QDQ), partial(static, form=QuantFormat.QOperator)
I4, U4, I8, U8, I16, U16 = (QuantType[f"Q{kind}{bits}"] for bits in (4, 8, 16) for kind in ("Int", "UInt"))
TABLES = {"op_types_to_quantize": ("MatMul", "Gather"), "quant_axes": (("MatMul", 0), ("Gather", 1)), "block_size": 32}
MODES = {
    "dynamic int8": dynamic,
    "dynamic uint8 by channel": partial(dynamic, weight_type=U8, per_channel=True),
    "QOperator uint8": partial(OPERATORS, activations=U8, weights=U8),
    "QOperator int8 by channel": partial(OPERATORS, activations=I8, weights=I8, per_channel=True),
    "QDQ int8 by channel": partial(QDQ, activations=I8, weights=I8, per_channel=True),
    "QDQ uint8": partial(QDQ, activations=U8, weights=U8),
    "QDQ int16": partial(QDQ, activations=I16, weights=I16),
    "QDQ uint16, int4 by channel": partial(QDQ, activations=U16, weights=I4, per_channel=True),
    "QDQ uint4": partial(QDQ, activations=U4, weights=U4),
    "4 bits": partial(n_bits, **TABLES),
    "4 bits, symmetric": partial(n_bits, is_symmetric=True, **TABLES),
    "4 bits, QDQ": partial(n_bits, quant_format=QuantFormat.QDQ, block_size=32),
    "2 bits": partial(n_bits, bits=2, block_size=32),
    "8 bits": partial(n_bits, bits=8, block_size=32),
    "4 bits, RTN": partial(n_bits, config=nbits.RTNWeightOnlyQuantConfig),
    "FP4": partial(bnb4, kind=0),
    "NF4": partial(bnb4, kind=1),
}
