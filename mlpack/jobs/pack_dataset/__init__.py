"""`pack_dataset`: packing in memory, of a whole data set or of a stream."""
