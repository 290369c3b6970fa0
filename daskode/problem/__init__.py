"""What users describe: problems and sweeps, and the model that a kernel is built from."""
