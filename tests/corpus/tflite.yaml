# Pretrained models. The fields are described in __init__.py.

tflite-face-detect:
  source: {pypi: "mediapipe==0.10.14"}
  files:
    - {path: mediapipe/modules/face_detection/face_detection_short_range.tflite, sha256: bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8}
  licence: Apache-2.0
  inputs: {input: {dtype: float32, shape: [1, 128, 128, 3], fill: {image: astronaut, range: [-1, 1]}}}
  outputs: {regressors: [1, 896, 16], classificators: [1, 896, 1]}

tflite-face-landmark:
  source: {pypi: "mediapipe==0.10.14"}
  files:
    - {path: mediapipe/modules/face_landmark/face_landmark.tflite, sha256: 1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814}
  licence: Apache-2.0
  inputs: {input_1: {dtype: float32, shape: [1, 192, 192, 3], fill: {image: astronaut, crop: [40, 144, 160, 160], range: [0, 1]}}}
  outputs: {conv2d_21: [1, 1, 1, 1404], conv2d_31: [1, 1, 1, 1]}

tflite-face-attention:
  source: {pypi: "mediapipe==0.10.14"}
  files:
    - {path: mediapipe/modules/face_landmark/face_landmark_with_attention.tflite, sha256: e06a804e0144f9929eda782122916b35d60c697c3c9344013ca2bbe76a6ce2b4}
  licence: Apache-2.0
  inputs: {input_1: {dtype: float32, shape: [1, 192, 192, 3], fill: {image: astronaut, crop: [40, 144, 160, 160], range: [0, 1]}}}
  outputs: {output_mesh_identity: [1, 1, 1, 1404], output_lips: [1, 1, 1, 160], output_left_eye: [1, 1, 1, 142], output_right_eye: [1, 1, 1, 142], output_left_iris: [1, 1, 1, 10], output_right_iris: [1, 1, 1, 10], conv_faceflag: [1, 1, 1, 1]}
  expect: refusal

tflite-palm:
  source: {pypi: "mediapipe==0.10.14"}
  files:
    - {path: mediapipe/modules/palm_detection/palm_detection_full.tflite, sha256: 1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54}
  licence: Apache-2.0
  inputs: {input_1: {dtype: float32, shape: [1, 192, 192, 3], fill: {image: astronaut, range: [0, 1]}}}
  outputs: {Identity: [1, 2016, 18], Identity_1: [1, 2016, 1]}

tflite-hand-landmark:
  source: {pypi: "mediapipe==0.10.14"}
  files:
    - {path: mediapipe/modules/hand_landmark/hand_landmark_full.tflite, sha256: 11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3}
  licence: Apache-2.0
  inputs: {input_1: {dtype: float32, shape: [1, 224, 224, 3], fill: {image: camera, crop: [130, 280, 96, 96], range: [0, 1]}}}
  outputs: {Identity: [1, 63], Identity_1: [1, 1], Identity_2: [1, 1], Identity_3: [1, 63]}

tflite-pose-detect:
  source: {pypi: "mediapipe==0.10.14"}
  files:
    - {path: mediapipe/modules/pose_detection/pose_detection.tflite, sha256: 9ba9dd3d42efaaba86b4ff0122b06f29c4122e756b329d89dca1e297fd8f866c}
  licence: Apache-2.0
  inputs: {input_1: {dtype: float32, shape: [1, 224, 224, 3], fill: {image: astronaut, range: [-1, 1]}}}
  outputs: {Identity: [1, 2254, 12], Identity_1: [1, 2254, 1]}

tflite-selfie:
  source: {pypi: "mediapipe==0.10.14"}
  files:
    - {path: mediapipe/modules/selfie_segmentation/selfie_segmentation.tflite, sha256: 9ee168ec7c8f2a16c56fe8e1cfbc514974cbbb7e434051b455635f1bd1462f5c}
  licence: Apache-2.0
  inputs: {input_1: {dtype: float32, shape: [1, 256, 256, 3], fill: {image: astronaut, range: [0, 1]}}}
  outputs: {activation_10: [1, 256, 256, 1]}
