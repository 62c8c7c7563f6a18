"""Arrow files and streams."""
