"""Everything that knows about Databricks. The SDK is slow to import, so it is loaded only when it is needed."""
