"""Devices, the kernel cache, and the run of one batch of members."""
