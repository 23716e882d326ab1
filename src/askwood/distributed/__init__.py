"""Training on partitioned tables, in this process or on a Dask cluster."""
