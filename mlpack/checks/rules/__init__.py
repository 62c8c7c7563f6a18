"""The checks, by family. They judge evidence, and open no file."""
