"""`log.*`: what the logs of a result set hold."""

from mlpack.checks.rules.log import clock, content, official, schedule

__all__ = ["clock", "content", "official", "schedule"]
