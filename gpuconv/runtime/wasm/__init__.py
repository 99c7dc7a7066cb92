"""The WASM runtime, on wasmtime. It needs no driver."""
