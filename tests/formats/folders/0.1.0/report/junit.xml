<?xml version="1.0" encoding="utf-8"?>
<testsuites name="gpuconv" tests="2" failures="0" errors="1" time="12.99">
  <testsuite name="gpuconv" tests="2" failures="0" errors="1" time="12.99">
    <testcase classname="gpuconv" name="m" time="8.99">
      <system-out>max_error passed: 1.4e-07 is within the limit of 0.0001, against onnxruntime 1.32.0</system-out>
    </testcase>
    <testcase classname="gpuconv" name="bad" time="4.00">
      <error type="convert" message="convert: bad.onnx is cut short or is not an ONNX model: it has no outputs or no opset; export it again">convert: bad.onnx is cut short or is not an ONNX model: it has no outputs or no opset; export it again</error>
      <system-out />
    </testcase>
  </testsuite>
</testsuites>
