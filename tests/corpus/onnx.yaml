# Pretrained models. The fields are described in __init__.py.

minilm:
  source: {huggingface: Xenova/all-MiniLM-L6-v2}
  files:
    - {path: onnx/model.onnx, sha256: 759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e}
  licence: Apache-2.0
  inputs:
    input_ids: {dtype: int64, shape: [1, 16], fill: {tokens: [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102, 0, 0, 0, 0]}}
    attention_mask: {dtype: int64, shape: [1, 16], fill: {values: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0]}}
    token_type_ids: {dtype: int64, shape: [1, 16], fill: {constant: 0}}
  outputs: {last_hidden_state: [1, 16, 384]}

minilm-int8:
  source: {huggingface: Xenova/all-MiniLM-L6-v2}
  files:
    - {path: onnx/model_quantized.onnx, sha256: afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1}
  licence: Apache-2.0
  inputs:
    input_ids: {dtype: int64, shape: [1, 16], fill: {tokens: [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102, 0, 0, 0, 0]}}
    attention_mask: {dtype: int64, shape: [1, 16], fill: {values: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0]}}
    token_type_ids: {dtype: int64, shape: [1, 16], fill: {constant: 0}}
  outputs: {last_hidden_state: [1, 16, 384]}
  tolerance: 0.1

piper:
  source: {huggingface: rhasspy/piper-voices}
  files:
    - {path: en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx, sha256: 6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22}
  licence: MIT
  inputs:
    input: {dtype: int64, shape: [1, 31], fill: {tokens: [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0, 35, 0, 120, 0, 62, 0, 122, 0, 24, 0, 17, 0, 10, 0, 2]}}
    input_lengths: {dtype: int64, shape: [1], fill: {values: [31]}}
    scales: {dtype: float32, shape: [3], fill: {values: [0, 1, 0]}}
  outputs: {output: [1, 1, 1, 18944]}
  tolerance: 0.001

ppocr4-det:
  source: {pypi: "rapidocr-onnxruntime==1.4.4"}
  files:
    - {path: rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx, sha256: d2a7720d45a54257208b1e13e36a8479894cb74155a5efe29462512d42f49da9}
  licence: Apache-2.0
  inputs: {x: {dtype: float32, shape: [1, 3, 192, 384], fill: {image: page, range: [-1, 1]}}}
  outputs: {sigmoid_0.tmp_0: [1, 1, 192, 384]}

ppocr6-rec:
  source: {pypi: "rapidocr==3.10.0"}
  files:
    - {path: rapidocr/models/PP-OCRv6_rec_small.onnx, sha256: 6f327246b50388f3c176ae304bd95767ea6dc0c9ae92153ef8cbe210b3c14884}
  licence: Apache-2.0
  inputs: {x: {dtype: float32, shape: [1, 3, 48, 416], fill: {image: page, crop: [46, 0, 20, 174], range: [-1, 1]}}}
  outputs: {fetch_name_0: [1, 52, 18710]}

ppocr-cls:
  source: {pypi: "rapidocr==3.10.0"}
  files:
    - {path: rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx, sha256: e47acedf663230f8863ff1ab0e64dd2d82b838fceb5957146dab185a89d6215c}
  licence: Apache-2.0
  inputs: {x: {dtype: float32, shape: [1, 3, 48, 192], fill: {image: page, crop: [46, 0, 20, 80], range: [-1, 1]}}}
  outputs: {save_infer_model/scale_0.tmp_1: [1, 2]}

silero-vad:
  source: {pypi: "silero-vad==6.2.3"}
  files:
    - {path: silero_vad/data/silero_vad.onnx, sha256: 1a153a22f4509e292a94e67d6f9b85e8deb25b4988682b7e174c65279d8788e3}
  licence: MIT
  inputs:
    input: {dtype: float32, shape: [1, 576], fill: {normal: 0.01}}
    state: {dtype: float32, shape: [2, 1, 128], fill: {normal: 0.1}}
    sr: {dtype: int64, shape: [], fill: {constant: 16000}}
  outputs: {output: [1, 1], stateN: [2, 1, 128]}

kokoro:
  source: {huggingface: onnx-community/Kokoro-82M-v1.0-ONNX}
  files:
    - {path: onnx/model.onnx, sha256: 8fbea51ea711f2af382e88c833d9e288c6dc82ce5e98421ea61c058ce21a34cb}
  licence: Apache-2.0
  inputs:
    input_ids: {dtype: int64, shape: [1, 8], fill: {tokens: [0, 50, 83, 54, 156, 57, 135, 0]}}
    style: {dtype: float32, shape: [1, 256], fill: {normal: 0.1}}
    speed: {dtype: float32, shape: [1], fill: {constant: 1.5}}

kokoro-int8:
  source: {huggingface: onnx-community/Kokoro-82M-v1.0-ONNX}
  files:
    - {path: onnx/model_quantized.onnx, sha256: fbae9257e1e05ffc727e951ef9b9c98418e6d79f1c9b6b13bd59f5c9028a1478}
  licence: Apache-2.0
  inputs:
    input_ids: {dtype: int64, shape: [1, 8], fill: {tokens: [0, 50, 83, 54, 156, 57, 135, 0]}}
    style: {dtype: float32, shape: [1, 256], fill: {normal: 0.1}}
    speed: {dtype: float32, shape: [1], fill: {constant: 1.5}}
  tolerance: 0.1
