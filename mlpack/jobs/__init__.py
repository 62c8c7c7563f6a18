"""The jobs `prepare`, `pack`, `plan` and `unpack`, each a short list of stages on one engine."""
