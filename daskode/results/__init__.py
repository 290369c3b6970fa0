"""Labelled datasets, and the Zarr store."""
