"""Cuts tensors and kernels that outgrow the limits of a device."""
