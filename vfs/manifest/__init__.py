"""Construction of a `FileSystem` from a manifest file or mapping."""
