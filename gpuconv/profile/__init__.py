"""Measures a bundle on an adapter, and reports on it."""
