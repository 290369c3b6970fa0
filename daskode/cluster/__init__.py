"""Cut a sweep into chunks, and solve them here, on a Dask cluster, or lazily."""
