"""Show that a model computes on packs what it computes on each sequence alone."""
