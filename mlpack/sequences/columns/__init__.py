"""What each column means: its role, its type, and its place in a pack."""
