"""Normalising with offsets, windows, packing and answer metrics. Nothing here imports JAX."""
