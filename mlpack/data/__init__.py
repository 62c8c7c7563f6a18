"""Readers and writers: ragged Arrow columns, the manifest, and one module per format."""
