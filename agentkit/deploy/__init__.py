"""Puts a project on Databricks Apps, and takes it off again."""
