"""The files beside the database: blobs and trees by hash, and logs by offset."""
