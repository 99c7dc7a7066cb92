"""Reads the arrays and pictures that a user gives to a model."""
