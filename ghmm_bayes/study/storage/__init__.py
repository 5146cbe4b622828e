"""The stored form of a study: its schema and metadata, Parquet files, and the cache of result rows."""
