"""Compile trained models ahead of time into small, fast WebGPU bundles."""

__version__ = "0.1.0"
