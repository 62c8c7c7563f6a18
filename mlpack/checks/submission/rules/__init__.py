"""`log.*`, `seed.*`, `rcp.*`, `system.*` and `submission.*`."""
