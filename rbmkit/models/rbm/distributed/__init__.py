"""Work on a Dask cluster. Dask does all scheduling and transport, and is imported on first use."""
