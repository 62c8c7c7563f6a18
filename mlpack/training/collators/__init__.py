"""From packs to a model's inputs."""
