"""The guest-facing API: `FileSystem`, its file handles, and seed files."""
