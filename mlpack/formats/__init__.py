"""From bytes to rows and back. Each format has one file or one folder."""
