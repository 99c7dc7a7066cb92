"""Chooses the algorithm and the tile of each kernel, from its shape, its encodings and a model of the GPU."""
