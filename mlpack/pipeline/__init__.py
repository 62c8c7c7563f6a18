"""The out-of-core job: scan, plan, scatter, write, resume."""
