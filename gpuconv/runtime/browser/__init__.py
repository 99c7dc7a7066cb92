"""Bundles in a browser: the server behind `gpuconv serve`, and the chromium adapter."""
