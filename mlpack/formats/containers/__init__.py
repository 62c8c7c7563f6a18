"""The kinds of file that hold rows."""
