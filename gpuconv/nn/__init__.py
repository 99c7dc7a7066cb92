"""Operators that no file format owns, built from the IR. Images are channels-last: [N, *space, C]."""
