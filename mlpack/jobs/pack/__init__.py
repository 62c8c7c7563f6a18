"""The job `pack`: scan, plan, scatter and write. `job.py` lists these stages."""
