"""Runs bundles. It replays a plan, and knows nothing of the compiler."""
