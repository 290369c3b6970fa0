"""Twelve more models: beside the peers, with each feature, and through each interface."""
