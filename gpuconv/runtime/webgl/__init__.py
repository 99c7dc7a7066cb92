"""The WebGL runtime, on moderngl over EGL. It runs the very shaders that a browser gets."""
